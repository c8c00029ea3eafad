"""The rivals' distances, each against an independent computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import logm, subspace_angles
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist
from scipy.stats import multivariate_normal
from sklearn.svm import SVC

from harness import Fitted, create
from herml_plugin._numerics.diagonal_mixture import fit_diagonal_mixture
from herml_plugin._rivals.mda import Manifold
from herml_protocols.hookspecs import SetModels


def two_sets(seed, dimension=20):
    random = np.random.default_rng(seed)
    return random.normal(0, 1, (6, dimension)), random.normal(0.7, 1, (8, dimension))


def hull_distance(x, y, bounds=None):
    rows = np.vstack([x, -y])
    first = np.arange(len(rows)) < len(x)
    return minimize(
        lambda w: np.sum((w @ rows) ** 2),
        np.where(first, 1 / len(x), 1 / len(y)),
        jac=lambda w: 2 * rows @ (w @ rows),
        method="SLSQP",
        bounds=bounds and [bounds] * len(rows),
        constraints={"type": "eq", "fun": lambda w: [w[first].sum() - 1, w[~first].sum() - 1]},
        options={"ftol": 1e-14, "maxiter": 500},
    ).fun


def test_maxmd_is_the_biased_statistic_at_the_median_width():
    x, y = two_sets(0)
    x[1] = x[0]
    distances = pdist(np.vstack([x, y]), "sqeuclidean")

    def mean(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / np.median(distances[distances > 0])).mean()

    expected = mean(x, x) + mean(y, y) - 2 * mean(x, y)
    assert Fitted("maxmd").distance(x, y) == pytest.approx(expected)


def test_maxmd_with_a_wide_kernel_is_the_distance_of_the_means():
    x, y = two_sets(1)
    wide = Fitted("maxmd", [x, y], [0, 1], bandwidth=1e8)  # k is then linear: 1 - |x - y|^2 / width
    expected = np.sum((x.mean(axis=0) - y.mean(axis=0)) ** 2)
    assert wide.distance(x, y) * wide.metric.value / 2 == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_ahisd_at_full_energy_is_the_affine_programme(seed):
    x, y = two_sets(seed)
    if seed == 2:
        y[1] = y[0] + x[1] - x[0]  # a direction that both hulls hold
    assert Fitted("ahisd", energy=1).distance(x, y) == pytest.approx(hull_distance(x, y))


def test_affine_hulls_of_many_frames_do_not_all_meet():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 9))
    assert Fitted("ahisd").distance(x, y + 1) > 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_chisd_is_the_hard_margin_and_at_least_ahisd(seed):
    x, y = two_sets(seed)
    svm = SVC(kernel="linear", C=1e8, tol=1e-9).fit(np.vstack([x, y]), [0] * 6 + [1] * 8)
    distance = Fitted("chisd").distance(x, y)
    assert distance == pytest.approx(4 / np.sum(svm.coef_**2), rel=1e-5)
    assert distance >= Fitted("ahisd", energy=1).distance(x, y)


@pytest.mark.parametrize(("dimension", "cap"), [(20, 0.2), (20, 1), (2, 1)])
def test_chisd_is_the_bounded_programme_even_where_hulls_overlap(dimension, cap):
    x, y = two_sets(0, dimension)
    expected = hull_distance(x, y, (0, cap))
    assert Fitted("chisd", cap=cap).distance(x, y) == pytest.approx(expected, abs=1e-9)


def test_the_regularised_hull_solves_its_least_squares(ctx):
    x, y = (s / np.linalg.norm(s, axis=1, keepdims=True) for s in two_sets(0))
    first = np.arange(14) < 6
    rows = np.vstack([x, -y]).T
    design = np.vstack([rows, first, ~first, np.diag(np.sqrt(np.where(first, 0.001, 0.5)))])
    weights = np.linalg.lstsq(design, np.r_[np.zeros(20), 1, 1, np.zeros(14)], rcond=None)[0]
    z = np.sqrt(np.linalg.norm(x, "nuc") + np.linalg.norm(y, "nuc")) * rows @ weights
    method = Fitted("ssdml")
    assert method.distance(3 * x, y) == pytest.approx(z @ z)
    assert_allclose(
        method.matcher.difference(method.matcher.enroll(method.embed([x, y]), ctx), 0, 1), z
    )


@pytest.mark.parametrize("dimension", [3, 20])
def test_sgm_is_the_mean_log_ratio_of_the_densities(dimension):
    sets = two_sets(0, dimension)
    p, q = (
        multivariate_normal(s.mean(axis=0), c + 1e-3 * np.trace(c) * np.eye(dimension), seed=0)
        for s, c in ((s, np.cov(s.T)) for s in sets)
    )
    points = p.rvs(100_000)
    ratios = p.logpdf(points) - q.logpdf(points)
    assert Fitted("sgm").distance(*sets) == pytest.approx(ratios.mean(), abs=ratios.std() / 80)


def test_gmm_with_one_component_is_the_gaussian_formula(ctx):
    (m1, m2), (v1, v2) = np.random.default_rng(0).uniform(0.5, 2, (2, 2, 5))
    models = SetModels({"mixture": [np.r_[1, m1, v1][None], np.r_[1, m2, v2][None]]})
    scores = create("matchers", "mixture-kl", samples=100_000).score(models, models, ctx)
    expected = 0.5 * np.sum(v1 / v2 + (m1 - m2) ** 2 / v2 - 1 + np.log(v2 / v1))
    assert -scores[0] == pytest.approx([0, expected], abs=0.02)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_mdl_finds_the_number_of_clusters(count):
    points = np.random.default_rng(0).normal(size=(300, 3)) + 10 * (np.arange(300) % count)[:, None]
    mixture = fit_diagonal_mixture(points[np.argsort(points[:, 0])], 5, 1e-5)
    assert_allclose(np.sort(mixture[:, 1]), 10 * np.arange(count), atol=0.3)
    assert_allclose(mixture[:, 0], 1 / count, atol=0.01)


def test_a_line_is_one_patch_even_with_duplicates_and_a_circle_is_several(ctx):
    steps = np.linspace(0, 6, 60)
    line = np.outer(np.repeat(steps[::2], 2), [1.0, 2.0])
    assert Manifold(line, 1).nonlinearity(np.arange(60)) == pytest.approx(1)
    circle = np.column_stack([np.cos(steps), np.sin(steps)])
    models = create("set_modelers", "patches").model([line, circle], ctx)
    straight, bent = models.field("patch_sizes")
    assert (list(straight), bent.sum()) == ([60], 60)
    assert len(bent) > 1
    for arc in np.split(models.field("frames")[1], np.cumsum(bent)[:-1]):
        assert Manifold(arc, 2).nonlinearity(np.arange(len(arc))) < 1.1


def test_the_projection_kernel_sums_squared_cosines_in_any_basis(ctx):
    x, y = two_sets(0)
    mixed = np.random.default_rng(0).normal(size=(6, 6)) @ x
    models = create("set_modelers", "subspace").model([x, mixed, y], ctx)
    cosines = np.cos(subspace_angles(x.T, y.T))
    assert_allclose(models.kernels(models, ctx)[0, :2, 2], np.sum(cosines**2))
    assert -Fitted("dcc").distance(x, y) == pytest.approx(cosines.mean())


def test_cdls_kernel_gives_the_log_euclidean_distance(ctx):
    sets = two_sets(0)
    a, b = (logm(c + 1e-3 * np.trace(c) * np.eye(20)) for c in (np.cov(s.T) for s in sets))
    models = Fitted("cdl").embed(sets)
    (kernel,) = models.kernels(models, ctx)
    assert np.trace(kernel) - 2 * kernel[0, 1] == pytest.approx(np.sum((a - b) ** 2))


def test_the_third_order_kernel_is_that_of_the_kronecker_products(ctx):
    sets = two_sets(0, 7)
    features = np.array([np.kron(np.cov(s.T), s.mean(axis=0)).ravel() for s in sets])
    models = create("set_modelers", "orders").model(sets, ctx)
    assert_allclose(models.kernels(models, ctx)[2], features @ features.T)
    assert_allclose(models.field("squared_lengths")[:, 2], np.sum(features**2, axis=1))
