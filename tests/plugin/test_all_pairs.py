"""The paper's learner reaches the optimum of Algorithm 1 with a constraint on every pair."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracles
from herml_plugin import HERML, learn_metric
from herml_plugin._herml import logdet
from herml_protocols import HermlWarning
from herml_protocols.pipeline import Pipeline
from synthetic import all_pairs, people_sets


def distances(grams, pairs):
    i, j = np.transpose(pairs)
    return grams[..., i, i] + grams[..., j, j] - 2 * grams[..., i, j]


def swept_to_the_end(sets, labels, gamma=1.0, prior="inverse"):
    """Every pair's learned distance: from the dense kernels, by Algorithm 1 itself."""
    pairs, same = all_pairs(labels)
    grams = oracles.dense_kernels(sets)
    if prior == "identity":
        grams = grams @ grams
    grams /= distances(grams, pairs).mean(axis=1)[:, None, None]
    start = distances(grams, pairs).mean(axis=0)
    bounds = np.where(same, max(start.mean() - start.std(), 0.01), start.mean() + start.std())
    result = learn_metric(grams, pairs, same, bounds, gamma, max_sweeps=100_000, tol=1e-11)
    assert result.converged
    return pairs, distances(result.grams, pairs).mean(axis=0)


def learned(sets, labels, pairs, options=""):
    scores = Pipeline.of(f"herml-sgm{options}").fit(sets, labels).score(sets)
    return -scores[pairs[:, 0], pairs[:, 1]]


@pytest.mark.parametrize(
    ("gamma", "prior"), [(1, "inverse"), (0.05, "inverse"), (10, "inverse"), (1, "identity")]
)
def test_the_distances_are_those_of_the_optimum(gamma, prior):
    sets, labels = people_sets(people=7, noise=2)
    pairs, optimum = swept_to_the_end(sets, labels, gamma, prior)
    options = f":gamma={gamma},prior={prior}"
    assert_allclose(learned(sets, labels, pairs, options), optimum, rtol=1e-3)
    exact = learned(sets, labels, pairs, f"{options},tol=1e-9,max_sweeps=100")
    assert_allclose(exact, optimum, rtol=1e-5)


def test_the_order_of_the_sets_and_the_seed_change_nothing():
    sets, labels = people_sets(people=12, noise=2)
    first = HERML(tune=False, tol=1e-8, random_state=1).fit(sets, labels)
    second = HERML(tune=False, tol=1e-8, random_state=2).fit(sets[::-1], labels[::-1])
    assert_allclose(first.similarity(sets, sets), second.similarity(sets, sets), atol=1e-5)


@pytest.mark.parametrize("gap", [1e-2, 1e-4])
def test_near_twins_of_two_people_are_parted_as_far_as_the_optimum_parts_them(gap):
    sets, labels = people_sets(people=5, noise=2)
    sets = [*sets[:-1], sets[0] + gap * np.random.default_rng(0).normal(size=sets[0].shape)]
    pairs, optimum = swept_to_the_end(sets, labels)
    assert_allclose(learned(sets, labels, pairs), optimum, rtol=1e-2)


def test_above_the_budget_a_sample_is_constrained_and_the_results_say_so(monkeypatch):
    sets, labels = people_sets(people=6)
    assert Pipeline.of("herml-sgm").fit(sets, labels).chosen["pairs"] == "all"
    monkeypatch.setattr(logdet, "MOST_WITH_ALL_PAIRS", len(sets) - 1)
    with pytest.warns(HermlWarning, match="a sample is constrained"):
        assert Pipeline.of("herml-sgm").fit(sets, labels).chosen["pairs"] == "sampled"
