import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score, roc_curve, top_k_accuracy_score

from herml_protocols._scoring.measures import Searches
from herml_protocols._scoring.roc import Roc


def rank_rate(scores, probes, gallery, rank):
    return Searches.of(scores, probes, gallery).hits(np.array([rank])).mean()


def tied_scores(seed):
    random = np.random.default_rng(seed)
    same = random.random(300) < 0.4
    return np.round(random.normal(same * 1.0), seed % 3), same


@pytest.mark.parametrize("seed", range(9))
def test_the_roc_equals_scikit_learns_with_ties(seed):
    scores, same = tied_scores(seed)
    roc = Roc.of(scores, same)
    far, tar, _ = roc_curve(same, scores, drop_intermediate=False)
    assert_allclose([roc.far, roc.tar], [far, tar])
    assert roc.auc() == pytest.approx(roc_auc_score(same, scores))
    assert roc.tar_at(0.1) == tar[far <= 0.1].max()


@pytest.mark.parametrize("seed", range(9))
def test_no_threshold_is_more_accurate_than_the_chosen_one(seed):
    scores, same = tied_scores(seed)
    chosen = Roc.of(scores, same).most_accurate_threshold(same.mean())
    best = max(np.mean((scores >= threshold) == same) for threshold in scores)
    assert np.mean((scores >= chosen) == same) == best


def test_equal_scores_are_chance():
    roc = Roc.of(np.ones(10), np.arange(10) < 5)
    assert (roc.auc(), roc.eer(), roc.tar_at(0.99)) == (0.5, 0.5, 0)
    assert rank_rate(np.ones((3, 5)), np.array([0, 0, 0]), np.array([0, 0, 1, 2, 3]), 1) == 0.25


def test_the_equal_error_rate():
    scores = np.array([9, 8, 7, 2, 6, 3, 1, 0.0])
    assert Roc.of(scores, np.arange(8) < 4).eer() == 0.25


@pytest.mark.parametrize("rank", [1, 5])
def test_ranks_count_people_and_not_sets(rank):
    random = np.random.default_rng(0)
    scores, truth = random.random((200, 10, 3)), random.integers(10, size=200)
    ours = rank_rate(scores.reshape(200, 30), truth, np.repeat(np.arange(10), 3), rank)
    assert ours == pytest.approx(top_k_accuracy_score(truth, scores.max(axis=2), k=rank))


def test_a_comparison_that_failed_is_never_accepted():
    assert rank_rate(np.full((1, 2), -np.inf), np.array([0]), np.array([0, 1]), 5) == 0
    assert Roc.of(np.array([1, -np.inf, 0]), np.array([True, True, False])).tar_at(1) == 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_weighted_roc_equals_scikit_learns(seed):
    scores, same = tied_scores(seed)
    weights, order = np.random.default_rng(seed).exponential(size=(2, 300)), np.argsort(-scores)
    roc = Roc.of_sorted(scores[order], (weights * same)[:, order], (weights * ~same)[:, order])
    assert_allclose(roc.auc(), [roc_auc_score(same, scores, sample_weight=w) for w in weights])
    curves = [roc_curve(same, scores, sample_weight=each)[:2] for each in weights]
    assert_allclose(roc.tar_at(0.2), [tar[far <= 0.2].max() for far, tar in curves])


def test_one_impostor_in_a_million_may_pass_and_not_two():
    impostors = np.arange(1_000_000.0)
    genuine = impostors[-1] + np.array([0.5, -0.5, -1, -1.5])
    roc = Roc.of(np.r_[genuine, impostors], np.arange(1_000_004) < 4)
    assert roc.tar_at([1e-6, 1e-5]).tolist() == [0.5, 1]
