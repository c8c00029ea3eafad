"""`learn_metric` against a literal Algorithm 1, and against the optimality conditions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import oracles
from herml_plugin import learn_metric, set_kernels
from herml_plugin._common.gaussian import GaussianModeler
from herml_plugin._common.solver import Solver, draw_constraints
from herml_plugin._herml.embedding import embed, inputs_of
from herml_plugin._herml.joint_space import JointSpace
from herml_protocols import HermlError, HermlWarning
from herml_protocols.hookspecs import Supervision
from synthetic import all_pairs, people_sets

unsettled = pytest.mark.filterwarnings("ignore:Metric learning had not settled")


def distances(grams, pairs):
    i, j = np.transpose(pairs)
    return grams[:, i, i] + grams[:, j, j] - 2 * grams[:, i, j]


def problem(n_kernels=3, n_sets=24, rank=30, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_kernels, n_sets, rank))
    kernels = features @ features.transpose(0, 2, 1)
    pairs, same = all_pairs(np.arange(n_sets) % 4)
    kernels /= np.sqrt(distances(kernels @ kernels, pairs).mean(axis=1))[:, None, None]
    order = random.permutation(len(pairs))
    bounds = np.where(same, 0.5, 1.3) * random.uniform(0.8, 1.2, len(same))
    return kernels, random.permuted(pairs[order], axis=1), same[order], bounds[order]


@unsettled
@pytest.mark.parametrize(
    ("n_kernels", "rank", "gamma", "sweeps"),
    [(3, 30, 1.0, 1), (3, 30, 1.0, 6), (1, 30, 0.1, 4), (2, 5, 10.0, 4)],
)
def test_iterates_equal_the_literal_algorithm(n_kernels, rank, gamma, sweeps):
    kernels, pairs, same, bounds = problem(n_kernels, rank=rank)
    duals, metrics = oracles.algorithm_1(kernels, pairs, same, bounds, gamma, sweeps)
    result = learn_metric(kernels @ kernels, pairs, same, bounds, gamma, sweeps, tol=0)
    assert 64 < np.count_nonzero(duals) < len(duals)  # several blocks, and idle constraints
    assert_allclose(result.duals, duals, rtol=0, atol=1e-10)
    assert_allclose(result.grams, kernels @ metrics @ kernels, rtol=0, atol=1e-10)
    assert (result.n_sweeps, result.converged) == (sweeps, False)


@pytest.mark.parametrize(("gamma", "rank"), [(1.0, 30), (5.0, 6)])
def test_the_fixed_point_is_optimal(gamma, rank):
    kernels, pairs, same, bounds = problem(rank=rank)
    result = learn_metric(kernels @ kernels, pairs, same, bounds, gamma, 20_000, tol=1e-12)
    assert result.converged
    signs = np.where(same, 1, -1)
    signed = signs * result.duals

    # Stationarity in B and in the slack.
    incidence = np.eye(kernels.shape[1])[pairs[:, 0]] - np.eye(kernels.shape[1])[pairs[:, 1]]
    laplacian = incidence.T @ (signed[:, None] * incidence)
    metrics = np.linalg.inv(np.eye(len(laplacian)) + kernels @ laplacian @ kernels)
    assert_allclose(result.grams, kernels @ metrics @ kernels, atol=1e-8)
    slack = 1 / (1 / bounds - signed / gamma)
    # Feasibility and complementary slackness.
    room = signs * (slack - distances(result.grams, pairs).mean(axis=0))
    assert result.duals.min() >= 0
    assert room.min() > -1e-8
    assert np.abs(room * result.duals).max() < 1e-8


@unsettled
def test_statistics_updated_side_by_side_give_the_literal_iterates():
    kernels, pairs, same, bounds = problem(n_sets=500)
    some = pairs[:150], same[:150], bounds[:150]
    duals, _ = oracles.algorithm_1(kernels, *some, 1.0, 2)
    result = learn_metric(kernels @ kernels, *some, max_sweeps=2)
    assert_allclose(result.duals, duals, rtol=0, atol=1e-10)


def test_inputs_are_not_changed_and_bounds_may_be_given_by_kind():
    kernels, pairs, same, _ = problem()
    grams, bounds = kernels @ kernels, np.where(same, 0.5, 1.3)
    by_pair = learn_metric(grams, pairs, same, bounds)
    assert_array_equal(grams, kernels @ kernels)
    assert_array_equal(bounds, np.where(same, 0.5, 1.3))
    assert_array_equal(learn_metric(grams, pairs, same, (0.5, 1.3)).duals, by_pair.duals)


def test_constraints_that_hold_change_nothing():
    kernels, pairs, same, _ = problem()
    result = learn_metric(kernels @ kernels, pairs, same, (100, 0.001))
    assert (result.n_sweeps, result.converged, result.duals.any()) == (1, True, False)


def test_the_same_clip_twice_as_a_different_pair_is_dropped_with_a_warning():
    sets, _ = people_sets(people=2, sets=2)
    grams = set_kernels([*sets, sets[0]])
    with pytest.warns(HermlWarning, match="Sets 0 and 4 .* identical"):
        result = learn_metric(grams, [[0, 1], [0, 4], [1, 2]], [1, 0, 0], (0.1, 500))
    without = learn_metric(grams, [[0, 1], [1, 2]], [1, 0], [0.1, 500])
    assert result.duals.tolist() == [without.duals[0], 0, without.duals[1]]


def test_stopping_far_from_convergence_warns():
    kernels, pairs, same, bounds = problem()
    with pytest.warns(HermlWarning, match="Raise max_sweeps"):
        learn_metric(kernels @ kernels, pairs, same, bounds, max_sweeps=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grams": np.eye(3)}, r"shape \(R, N, N\)"),
        ({"grams": [np.full((3, 3), np.nan)]}, "NaN"),
        ({"grams": [np.triu(np.ones((3, 3)))]}, "not symmetric"),
        ({"grams": [1 - np.eye(3)]}, "negative distances"),
        ({"pairs": [[0, 3]]}, r"Pair 0 is \[0, 3\]"),
        ({"pairs": [[0, -1]]}, "numbered 0 to 2"),
        ({"pairs": [[0.5, 1]]}, "whole-number"),
        ({"same": [-1]}, "True or False"),
        ({"bounds": [-1.0]}, "positive"),
        ({"bounds": [1, 2, 3]}, "one value for each"),
        ({"gamma": 0}, "gamma must be above 0"),
        ({"max_sweeps": 0}, "at least 1"),
    ],
)
def test_bad_input_is_named(change, message):
    arguments = {"grams": [np.eye(3)], "pairs": [[0, 1]], "same": [True], "bounds": [1.0]}
    with pytest.raises(HermlError, match=message):
        learn_metric(**arguments | change)


@pytest.mark.parametrize(
    "setting", [{"prior": "inverse"}, {"prior": "identity"}, {"whole_mean": True}]
)
def test_the_embedding_reproduces_the_solvers_distances(setting, ctx):
    sets, labels = people_sets(dimension=8)  # the mean kernel is singular
    models = GaussianModeler(1e-3).model(sets, ctx)
    space = JointSpace(models, Supervision.from_labels(labels), ctx, **setting)
    assert space.starting_distances().mean() == pytest.approx(1)
    embeddings, result = space.learn(0.05, 0.9, Solver(1.0, 30, 1e-3))
    parts = embed(embeddings, inputs_of(embeddings, space.anchors, models, ctx), models).values()
    assert_allclose([part @ part.T for part in parts], result.grams, atol=1e-8)


def test_constraints_are_distinct_complete_for_small_classes_and_capped_for_large():
    labels = np.repeat([0, 1, 2], [4, 100, 6])
    pairs, same = draw_constraints(Supervision.from_labels(labels), seed=0)
    assert len(np.unique(np.sort(pairs), axis=0)) == len(pairs)
    assert_array_equal(same, labels[pairs[:, 0]] == labels[pairs[:, 1]])
    assert np.bincount(labels[pairs[same, 0]]).tolist() == [6, 1000, 15]
    assert np.bincount(pairs[~same].ravel()).min() >= 10
