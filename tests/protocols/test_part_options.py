"""Options that name their part, options with candidates, and misspelt members."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from harness import Fitted, plugin
from herml_protocols import HermlError, HermlWarning, Pipeline
from herml_protocols.hookspecs import Matcher, Method, Option, Part, SetModeler, SetModels
from synthetic import people_sets


@dataclass
class Columns(SetModeler):
    start: int

    def model(self, sets, ctx):
        return SetModels({"mean": np.array([s.mean(axis=0)[self.start :][:8] for s in sets])})


@dataclass
class Nearest(Matcher):
    start: int
    sign: float

    def score(self, probes, templates, ctx, pairs=None):
        gaps = probes.field("mean")[:, None] - templates.field("mean")
        scores = self.sign * np.abs(gaps[..., self.start :]).sum(axis=2)
        return scores if pairs is None else scores[tuple(pairs.T)]


STRANGER = plugin(
    set_modelers=[Part("columns", Columns, options=[Option.among("start", (0, 8), "")])],
    matchers=[
        Part("near", Nearest, options=[Option("start", 0, ""), Option.among("sign", (1, -1), "")])
    ],
    methods=[Method("mine", "", modeler="columns", matcher="near")],
)
SETS, LABELS = people_sets(people=12, dimension=8)
SETS = [np.c_[np.random.default_rng(k).random(s.shape), s] for k, s in enumerate(SETS)]


def pipeline(options=""):
    return Pipeline.of(f"mine{options}", plugins=[STRANGER])


def test_candidates_of_modeler_and_matcher_are_chosen_together_and_stored():
    fitted = pipeline().fit(SETS, LABELS)
    assert fitted.chosen == {"modeler.start": 8, "matcher.sign": -1}  # the first 8 are noise
    assert_array_equal(pipeline().restore(fitted.state()).score(SETS), fitted.score(SETS))


def test_the_user_can_give_other_candidates_or_fix_a_value():
    assert pipeline(":modeler.start=0+4,sign=-1").fit(SETS, LABELS).chosen == {"modeler.start": 4}


def test_a_bare_name_sets_every_part_and_a_role_sets_one():
    both, one = pipeline(":start=2,sign=1"), pipeline(":start=2,sign=1,matcher.start=3")
    assert (both.modeler.start, both.matcher.start) == (2, 2)
    assert (one.modeler.start, one.matcher.start) == (2, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (":modeler.sign=1", "mine's modeler has no option 'sign'"),
        (":learner.start=1", "mine has no learner"),
        (":modeler.start=0+x", "must be a whole number"),
    ],
)
def test_an_option_that_reaches_no_part_is_refused(options, message):
    with pytest.raises(HermlError, match=message):
        pipeline(options)


def test_the_tests_harness_refuses_a_misspelt_option_too():
    with pytest.raises(HermlError, match="no option 'zetta'"):
        Fitted("herml-sgm", zetta=1)


def test_a_misspelt_member_is_reported():
    typo = type("Typo", (Nearest,), {"direceted": True})
    stranger = plugin(matchers=[Part("typo", lambda: typo(0, -1))])
    with pytest.warns(HermlWarning, match="has a member direceted. Is directed meant"):
        Pipeline.of("mean-cosine:matcher=typo", plugins=[stranger])
