"""The public `Pipeline`, and that every entry point scores as it does."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from herml_plugin import HERML
from herml_protocols import HermlError, Model, Pipeline, load_sets
from herml_protocols.hookspecs import LocalContext, MetricLearner, SetModeler, Supervision
from synthetic import all_pairs, people_sets, write_tree
from videos import pattern_frames

SETS, LABELS = people_sets()
PROBES = people_sets(seed=1)[0][:5]


def test_the_estimator_and_a_model_score_as_the_pipeline_does():
    expected = Pipeline.of("herml").fit(SETS, LABELS).score(PROBES, SETS)
    clips = {str(person): SETS[4 * person : 4 * person + 4] for person in range(8)}
    assert_allclose(Model.fit(clips).similarity(PROBES, SETS), expected, atol=1e-12)
    assert_allclose(HERML().fit(SETS, LABELS).similarity(PROBES, SETS), expected, atol=1e-12)


@pytest.mark.parametrize("method", ["herml", "cdl", "sgm", "mean-cosine"])
def test_a_fitted_pipeline_comes_back_from_its_state_and_from_a_pickle(method):
    fitted = Pipeline.of(method).fit(SETS, LABELS)
    scores = fitted.score(PROBES, SETS)
    for copy in (Pipeline.of(method).restore(fitted.state()), pickle.loads(pickle.dumps(fitted))):
        assert_allclose(copy.score(PROBES, SETS), scores, atol=1e-9)
        assert copy.chosen == fitted.chosen


def test_listed_pairs_are_entries_of_the_matrix_and_must_lie_within_it():
    fitted = Pipeline.of("herml-sgm").fit(
        SETS, Supervision.from_pairs(len(SETS), *all_pairs(LABELS))
    )
    pairs = np.array([[0, 31], [4, 2]])
    assert_allclose(fitted.score(PROBES, SETS, pairs), fitted.score(PROBES, SETS)[tuple(pairs.T)])
    with pytest.raises(HermlError, match="within 5 x 32"):
        fitted.score(PROBES, SETS, [[5, 0]])


def test_images_of_any_size_are_encoded_as_files_are(tmp_path):
    tree = write_tree(tmp_path, people=["ann"], sets=1)
    images = np.array([Image.open(file) for file in sorted(tree.glob("*/*/*"))])
    assert_array_equal(Pipeline.of("mean-cosine").encode([images])[0], load_sets(tree).sets[0])
    assert Pipeline.of("msm", encoder="pixels:size=4x6").encode([pattern_frames(1)]).dimension == 24


def test_fitting_leaves_the_pipeline_as_it_was_and_follows_the_contexts_seed():
    pipeline = Pipeline.of("herml")
    scores = pipeline.fit(SETS, LABELS).score(PROBES)
    with pytest.raises(HermlError, match="call fit first"):
        pipeline.score(PROBES)
    other = Pipeline.of("herml", ctx=LocalContext(seed=1)).fit(SETS, LABELS).score(PROBES)
    assert not np.allclose(scores, other)


def test_sets_that_do_not_suit_the_training_sets_are_explained():
    with pytest.raises(HermlError, match="32 sets, and 31 labels"):
        Pipeline.of("herml").fit(SETS, LABELS[1:])
    with pytest.raises(HermlError, match="has 3 values a frame, and the model takes 16"):
        Pipeline.of("mean-cosine").fit(SETS, LABELS).score([np.ones((2, 3))])


@pytest.mark.parametrize("other", ["mean-cosine", "cdl", "herml-sgm"])
def test_the_state_of_another_method_is_refused_as_that(other):
    with pytest.raises(HermlError, match="state is of another method"):
        Pipeline.of(other).restore(Pipeline.of("herml").fit(SETS, LABELS).state())


def test_a_part_that_returns_the_wrong_thing_is_told_what_it_returned():
    class Forgetful(MetricLearner, SetModeler):
        def fit(self, models, supervision, ctx):
            pass

        def model(self, sets, ctx):
            return np.zeros((len(sets), 3))

    pipeline = Pipeline.of("mean-cosine")
    with pytest.raises(HermlError, match="fit gave None"):
        replace(pipeline, learner=Forgetful()).fit(SETS, LABELS)
    with pytest.raises(HermlError, match=r"must give SetModels.*not ndarray"):
        replace(pipeline, modeler=Forgetful()).score(SETS)
