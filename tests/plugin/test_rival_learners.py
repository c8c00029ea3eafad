"""The rivals' learners, each against an independent computation."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh, subspace_angles
from scipy.optimize import approx_fprime, minimize
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC

from harness import Fitted, create
from herml_plugin._common.learning import centred
from herml_plugin._common.solver import draw_constraints
from herml_plugin._rivals import dcc, itml, kda, lmkml, mda, pls, ssdml
from herml_protocols.hookspecs import HermlError, LocalContext, Matcher, Ragged, Supervision
from herml_protocols.pipeline import Pipeline
from synthetic import all_pairs, people_sets

PEOPLE = np.repeat(np.arange(4), 10)
POINTS = np.random.default_rng(0).normal(size=(40, 6)) + np.eye(6)[PEOPLE]


def literal_itml(vectors, same, bounds, gamma, sweeps):
    metric, duals, bounds = np.eye(vectors.shape[1]), np.zeros(len(same)), bounds.copy()
    for _, k in product(range(sweeps), range(len(same))):
        moved, sign = metric @ vectors[k], 1 if same[k] else -1
        distance = vectors[k] @ moved
        released = min(duals[k], sign * gamma / (gamma + 1) * (1 / distance - 1 / bounds[k]))
        duals[k] -= released
        step = sign * released
        metric = metric + step / (1 - step * distance) * np.outer(moved, moved)
        bounds[k] = gamma * bounds[k] / (gamma + step * bounds[k])
    return metric


def against_origin(vectors):
    count = len(vectors)
    return np.pad(vectors, ((0, 1), (0, 0))), np.c_[np.arange(count), np.full(count, count)]


def test_itml_in_blocks_makes_the_literal_projections(ctx):
    random = np.random.default_rng(0)
    vectors, same = random.normal(size=(150, 5)), random.random(150) < 0.5
    bounds = np.where(same, 2.0, 8.0)
    ours = itml.project(*against_origin(vectors), same, bounds, 0.7, ctx, np.inf)
    assert_allclose(ours, literal_itml(vectors, same, bounds, 0.7, 1), atol=1e-10)


def test_itml_reaches_the_optimum_of_its_programme(ctx):
    vectors, same = np.random.default_rng(1).normal(size=(6, 3)), np.arange(6) < 3
    bounds = np.where(same, 0.5, 6.0)

    def unpack(x):
        return x[:9].reshape(3, 3) @ x[:9].reshape(3, 3).T, np.exp(x[9:])

    def cost(x):
        metric, ratios = unpack(x)
        return np.trace(metric) - np.linalg.slogdet(metric)[1] + np.sum(ratios - np.log(ratios))

    def slack(x):
        metric, ratios = unpack(x)
        return np.where(same, 1, -1) * (bounds * ratios - np.sum(vectors @ metric * vectors, 1))

    start, holds = np.r_[np.eye(3).ravel(), np.zeros(6)], {"type": "ineq", "fun": slack}
    best = minimize(cost, start, method="SLSQP", constraints=holds, options={"ftol": 1e-14})
    ours = itml.project(*against_origin(vectors), same, bounds, 1.0, ctx, 1e-12)
    assert_allclose(ours, unpack(best.x)[0], atol=1e-5)
    assert np.linalg.eigvalsh(ours).min() > 0


def test_dis_itml_on_a_linear_kernel_is_linear_itml_even_outside_the_span():
    points, labels = np.random.default_rng(0).normal(size=(10, 12)), np.arange(8) // 2
    sets = list(points[:, None])
    method = Fitted("dis-itml", sets[:8], labels, statistics="mean", gamma=2, max_sweeps=3, tol=0)
    pairs, same = draw_constraints(Supervision.from_labels(labels), 0)
    squares = [np.sum((a - b) ** 2) for a, b in combinations(points[:8], 2)]
    bounds = min(squares) + np.where(same, 0.045, 0.945) * np.ptp(squares)
    metric = literal_itml(points[pairs[:, 0]] - points[pairs[:, 1]], same, bounds, 2, 3)
    gap = points[8] - points[9]
    assert method.distance(*sets[8:]) == pytest.approx(gap @ metric @ gap)


@pytest.mark.parametrize("memory", [None, 1])
def test_ssdmls_matrix_gives_the_svms_decision(memory):
    same = PEOPLE < 2
    matrix, bias = ssdml.quadratic_svm(POINTS, same, 1.0, LocalContext(memory_limit=memory))
    svm = SVC(kernel=lambda a, b: (a @ b.T) ** 2).fit(POINTS, np.where(same, -1, 1))
    ours = np.sum(POINTS @ matrix * POINTS, axis=1) + bias
    assert_allclose(ours, svm.decision_function(POINTS), atol=0.02)


def test_dccs_differences_measure_the_canonical_correlations(ctx):
    random = np.random.default_rng(0)
    sets, matrix = [random.normal(size=(n, 12)) for n in (5, 3)], random.normal(size=(12, 12))
    subspaces = create("set_modelers", "subspace").model(sets, ctx).field("subspace")
    scatter = dcc.canonical_scatter(subspaces, matrix, np.array([[0, 1]]), ctx)
    cosines = np.cos(subspace_angles(*((s @ matrix).T for s in sets)))
    assert np.trace(matrix.T @ scatter @ matrix) == pytest.approx(2 * (3 - cosines.sum()))


def test_mdas_scatters_are_sums_over_linked_frames():
    patches = Ragged.split(POINTS[:12], np.array([3, 1, 6, 2]))
    links = np.array([[0, 1], [0, 2], [2, 3]])
    within, between = mda.patch_scatters(patches, links)
    inside = np.array([x - y for patch in patches for x, y in combinations(patch, 2)])
    across = np.array([x - y for a, b in links for x, y in product(patches[a], patches[b])])
    assert_allclose(within, inside.T @ inside)
    assert_allclose(between, across.T @ across)


def test_kda_on_a_linear_kernel_spans_lda_from_labels_and_from_all_pairs():
    kernel = POINTS @ POINTS.T
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit(POINTS, PEOPLE).scalings_[:, :3]
    labelled = kda.from_labels(kernel, PEOPLE)(0)
    paired = kda.from_pairs(kernel, *all_pairs(PEOPLE))(1e-9, 3)
    assert_allclose(labelled.T @ kernel @ labelled, np.eye(3), atol=1e-9)
    for ours in (labelled, paired):
        assert subspace_angles(POINTS.T @ ours, theirs).max() < 1e-5


def test_kda_with_a_ridge_solves_its_eigenproblem():
    kernel = np.exp(POINTS @ POINTS.T / 6)
    inner, blocks = centred(kernel), (PEOPLE[:, None] == PEOPLE) / 10
    ridge = np.median(np.linalg.eigvalsh(inner)[1:]) ** 2 * np.eye(40)
    theirs = eigh(inner @ blocks @ inner, inner @ inner + ridge)[1][:, -3:]
    assert subspace_angles(kda.from_labels(kernel, PEOPLE)(1.0), theirs).max() < 1e-6


def test_linear_pls_is_scikit_learns_and_at_full_rank_least_squares():
    x, y = (values - values.mean(axis=0) for values in (POINTS, np.eye(4)[PEOPLE]))
    two, full = (x.T @ pls.kernel_pls(x @ x.T, y, count) for count in (2, 99))
    assert_allclose(full, np.linalg.lstsq(x, y, rcond=None)[0], atol=1e-8)
    theirs = PLSRegression(2, scale=False, tol=1e-16, max_iter=10**4).fit(x, y)
    assert_allclose(two, theirs.coef_.T, atol=1e-6)


def test_lmkmls_gradient_and_scores_agree_with_its_objective(ctx):
    sets, labels = people_sets(people=4, sets=3)
    method = Fitted("lmkml", sets, labels, balance=1, outputs=1, rounds=5)
    metric, weights = method.metric, lmkml.pair_weights(labels, 1)
    models = method.modeler.model(sets, ctx)
    kernels = np.exp(-lmkml._distances(models, models, ctx) / metric.widths)
    spans = lmkml.weighted_spans(kernels, metric.projection, weights)
    value, gradient = lmkml.objective(kernels, spans, metric.gating)
    numeric = approx_fprime(
        metric.gating.ravel(), lambda x: lmkml.objective(kernels, spans, x.reshape(3, -1))[0]
    )
    assert_allclose(gradient.ravel(), numeric, atol=1e-6)
    pairs, same = all_pairs(labels)
    distances = -method.scores(sets, sets, pairs)
    assert distances[~same].mean() - distances[same].mean() == pytest.approx(value)
    assert value > lmkml.objective(kernels, spans, 0 * metric.gating)[0]


def test_an_open_value_is_chosen_by_held_out_ranking():
    sets, labels = people_sets(sets=3, dimension=40, noise=1)
    for candidates in ("0.03+1", "1+0.03"):  # one direction ranks nothing
        assert Fitted("mda", sets, labels, kept=candidates).metric.chosen["kept"] == 1
    few = Fitted("mda", sets[1:5], labels[1:5], kept="0.03+1")
    assert few.metric.chosen == {"energy": 0.95, "kept": 0.03}


def test_a_swapped_matcher_judges_the_candidates():
    class Reversed(Matcher):
        def score(self, probes, templates, ctx, pairs=None):
            return -usual.matcher.score(probes, usual.enroll(templates), ctx, pairs)

    sets, labels = people_sets(sets=3, dimension=40, noise=1)
    usual = Pipeline.of("mda:kept=1+0.03")
    assert usual.fit(sets, labels).chosen["kept"] == 1
    assert replace(usual, matcher=Reversed()).fit(sets, labels).chosen["kept"] == 0.03


def test_candidates_are_each_checked():
    assert create("metric_learners", "kda", penalty="1e+20+2", distance="Cosine+euclidean")
    with pytest.raises(HermlError, match="penalty must be at least 0, not -1"):
        create("metric_learners", "kda", penalty="1+-1")


@pytest.mark.parametrize("name", ["msm", "dcc", "gda"])
def test_subspaces_do_not_fill_a_small_space(name):
    sets, labels = people_sets(dimension=8, noise=0.1)
    scores = Fitted(name, sets[::2], labels[::2]).scores(sets[1::2], sets[::2])
    assert np.mean(labels[::2][scores.argmax(axis=1)] == labels[1::2]) > 0.8
