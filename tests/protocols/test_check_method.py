"""`check_method` passes our methods, and names the rule and the part of a broken one."""

from dataclasses import dataclass

import numpy as np
import pytest

from harness import METHODS, plugin, quick
from herml_protocols import HermlError
from herml_protocols.hookspecs import (
    Matcher,
    Method,
    Metric,
    MetricLearner,
    Part,
    SetModeler,
    SetModels,
)
from herml_protocols.testing import check_method

# Each rule fits again, so two candidates stand for all.
FEWER = {
    "itml": {"max_constraints": 300, "sampling": "balanced"},
    "ssdml": {"cost": "1+10", "positives": 2, "negatives": 3},
    "dcc": {"kept": "1+0.5"},
    "mda": {"energy": 0.95, "kept": "1+0.5"},
    "lmkml": {"balance": "1+100", "outputs": 1, "rounds": 3},
    "gmm": {"energy": 0.95, "floor": "1e-5+1", "samples": 100},
    "maxmd": {"bandwidth": "0+1"},
    "sgm": {"ridge": "1e-3+0.1"},
    "dis-itml": {"gamma": "1+10"},
    "gda": {"penalty": 0.1, "pair_penalty": 1e-3, "pair_dimensions": 30},
    "cdl": {"penalty": 0, "pair_penalty": 1e-3, "pair_dimensions": 30},
}


@pytest.mark.parametrize("method", [*METHODS, "cdl:learner=pls", "herml:landmarks=12"])
def test_our_methods_pass(method):
    check_method(quick(method, **FEWER.get(method, {})))


def test_dcrl_passes():
    pytest.importorskip("torch")
    check_method("dcrl-ge:pretrain_epochs=0,epochs=0")


class Means(SetModeler):
    def model(self, sets, ctx):
        return SetModels({"mean": self.means(sets)})

    def means(self, sets):
        return np.array([frames.mean(axis=0) for frames in sets])


@dataclass
class Centred(Metric):
    centre: object

    def transform(self, models, ctx):
        return SetModels({"mean": models.field("mean") - self.centre})


class Centring(MetricLearner):
    def fit(self, models, supervision, ctx):
        return Centred(models.field("mean").mean(axis=0))

    def restore(self, state):
        return Centred(**state)


class Nearest(Matcher):
    def score(self, probes, templates, ctx, pairs=None):
        scores = self.matrix(probes.field("mean"), templates.field("mean"))
        return scores if pairs is None else self.pick(scores, pairs)

    def matrix(self, rows, columns):
        return -np.abs(rows[:, None] - columns).sum(axis=2)

    def pick(self, scores, pairs):
        return scores[tuple(pairs.T)]


def check(modeler=Means, learner=Centring, matcher=Nearest):
    stranger = plugin(
        set_modelers=[Part("mine", modeler)],
        metric_learners=[Part("mine", learner)],
        matchers=[Part("mine", matcher)],
        methods=[Method("mine", "", modeler="mine", learner="mine", matcher="mine")],
    )
    check_method("mine", [stranger])


class Leaky(Means):
    def means(self, sets):
        return super().means(sets) - np.vstack(list(sets)).mean(axis=0)


class Unseeded(Means):
    def means(self, sets):
        return super().means(sets) + np.random.default_rng().random((len(sets), 1))


class UndefinedWhenFlat(Means):
    def means(self, sets):
        return np.array([s.mean(axis=0) if len(s) > 1 else np.nan * s[0] for s in sets])


class InOrderOfArrival(Means):
    def model(self, sets, ctx):
        means = []
        ctx.map(lambda frames: means.append(frames.mean(axis=0)), sets)
        return SetModels({"mean": np.array(means)})


class CentringOnProbes(Centring):
    class Own(Centred):
        def transform(self, models, ctx):
            return SetModels({"mean": models.field("mean") - models.field("mean").mean(axis=0)})

    def fit(self, models, supervision, ctx):
        return self.Own(0)


class InPlace(Centring):
    def fit(self, models, supervision, ctx):
        models.field("mean")[:] += 1
        return super().fit(models, supervision, ctx)


class Unstorable(Centring):
    def fit(self, models, supervision, ctx):
        metric = super().fit(models, supervision, ctx)
        metric.helper = object()
        return metric


class Misspelt(Centring):
    takes_pair = True


class NeedsLabels(Centring):
    takes_pairs = True

    def fit(self, models, supervision, ctx):
        assert supervision.pairs is None
        return super().fit(models, supervision, ctx)


class Distance(Nearest):
    def matrix(self, rows, columns):
        return -super().matrix(rows, columns)


class Lopsided(Nearest):
    def matrix(self, rows, columns):
        return super().matrix(rows, columns) + rows[:, :1]


class Rescaling(Nearest):
    def matrix(self, rows, columns):
        scores = super().matrix(rows, columns)
        return scores / -scores.min()


class WrongPairs(Nearest):
    def pick(self, scores, pairs):
        return np.sort(super().pick(scores, pairs))


def test_a_sound_plugin_passes_and_so_does_a_matcher_that_says_it_is_directed():
    check()
    check(matcher=type("Directed", (Lopsided,), {"directed": True}))


@pytest.mark.parametrize(
    ("role", "part", "rule"),
    [
        ("modeler", Leaky, "no set affects another"),
        ("modeler", Unseeded, "all randomness comes from ctx.seed"),
        ("modeler", UndefinedWhenFlat, "one-frame and flat sets get finite scores"),
        ("modeler", InOrderOfArrival, "results do not depend on --jobs"),
        ("learner", CentringOnProbes, "no set affects another"),
        ("learner", InPlace, "a part leaves its inputs unchanged"),
        ("learner", Unstorable, "fitted state is arrays and JSON values"),
        ("learner", Misspelt, ".* Is takes_pairs meant"),
        ("learner", NeedsLabels, ".* learns from pairs alone"),
        ("matcher", Distance, "scores are higher for sets that are more alike"),
        ("matcher", Lopsided, "a matcher is symmetric unless"),
        ("matcher", Rescaling, "no set affects another"),
        ("matcher", WrongPairs, "listed pairs score as they do in the matrix"),
    ],
)
def test_a_broken_part_is_named_with_its_rule(role, part, rule):
    with pytest.raises(AssertionError, match=f"the {role} 'mine' breaks the rule that {rule}"):
        check(**{role: part})


def test_a_misspelt_option_is_an_error_and_no_verdict():
    with pytest.raises(HermlError, match="no option 'rigde'"):
        check_method("herml:rigde=0.1")
