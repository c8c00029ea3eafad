"""The intervals' coverage, on scores whose true rates are known.

Each person has an effect of their own, so that their comparisons are not independent.
"""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from scipy.stats import norm

from herml_protocols._evaluation import assessment
from herml_protocols._evaluation.assessment import OfferedMeasures, assess
from herml_protocols._evaluation.results import Result
from herml_protocols._plugins.registry import Registry
from herml_protocols._report.entries import Entry, paired_differences
from herml_protocols.hookspecs import Dataset, Verification
from herml_protocols.toolkit import plan_of_pairs, plan_of_roles
from synthetic import all_pairs

TRIALS, PEOPLE, SETS = 200, 40, 4
LABELS = np.repeat(np.arange(PEOPLE), SETS)
DATASET = Dataset(
    keys=list(map(str, range(len(LABELS)))),
    people=list(map(str, LABELS)),
    sources=[None] * len(LABELS),
)
PAIRS, SAME = all_pairs(LABELS)
KEPT = SAME | (np.random.default_rng(0).random(len(SAME)) < 0.1)
GALLERY, PROBES = (np.flatnonzero((np.arange(len(LABELS)) % SETS == 0) == k) for k in (1, 0))


@pytest.fixture(scope="module")
def rows_of():
    measures = OfferedMeasures(Registry.load())

    def assessed(plan, scores):
        rows = assess(plan, [{"scores": {"x": scores}, "threshold": 1.0}], measures, None)[0]
        return {row["measure"]: row for row in rows}

    return assessed


def pair_scores(random):
    """Genuine scores are N(2, 1), and impostors' N(0, 1). People give half of each variance."""
    ease, lure = random.normal(size=(2, PEOPLE))
    first, second = LABELS[PAIRS].T
    own = np.where(SAME, 2 + ease[first] * 0.5**0.5, (lure[first] + lure[second]) / 2)
    return own + random.normal(0, 0.5**0.5, len(SAME))


def search_scores(random, ease):
    """A probe is named rightly with the chance `ease` of its person."""
    scores = random.random((len(PROBES), PEOPLE))
    right = random.random(len(PROBES)) < ease[LABELS[PROBES]]
    scores[np.arange(len(PROBES)), LABELS[PROBES]] = np.where(right, 2, -1)
    return scores


def search_plan():
    return plan_of_roles(DATASET, {"1": {"train": [], "gallery": GALLERY, "probe": PROBES}}, "x")


def coverage(rows, truth):
    return np.mean([row["interval"][0] <= truth <= row["interval"][1] for row in rows])


@pytest.mark.filterwarnings("ignore:In x, ")
def test_intervals_of_verification_cover_the_truth(rows_of):
    plan = plan_of_pairs(DATASET, {"1": Verification(pairs=PAIRS[KEPT], same=SAME[KEPT])}, "x")
    random = np.random.default_rng(0)
    found = [rows_of(plan, pair_scores(random)[KEPT]) for _ in range(TRIALS)]
    truths = {
        "auc": norm.cdf(2**0.5),
        "eer": norm.cdf(-1),
        "tar@far=0.1": norm.sf(norm.isf(0.1) - 2),
    }
    covered = {name: coverage([each[name] for each in found], truths[name]) for name in truths}
    assert all(0.91 <= share <= 0.995 for share in covered.values()), covered


@pytest.mark.parametrize("rate", [0.6, 0.95])
def test_intervals_of_rank_1_cover_the_truth(rate, rows_of):
    plan, random = search_plan(), np.random.default_rng(0)
    eases = random.beta(2 * rate, 2 * (1 - rate), (2 * TRIALS, PEOPLE))
    covered = coverage([rows_of(plan, search_scores(random, e))["rank1"] for e in eases], rate)
    assert 0.91 <= covered <= 0.99


def test_corrected_differences_of_equal_methods_hold_together(rows_of):
    plan, random = search_plan(), np.random.default_rng(0)
    results = SimpleNamespace(data=SimpleNamespace(folds_digest=""))
    run = SimpleNamespace(task="", results=results, shares_data_with=bool)
    alone, together, uncorrected = [], [], []
    for ease in random.beta(1.2, 0.8, (TRIALS, PEOPLE)):
        rows = [rows_of(plan, search_scores(random, ease))["rank1"] for _ in range(5)]
        rows = [msgspec.convert({"method": "", **row}, Result) for row in rows]
        found = paired_differences([Entry("", run, None, {("x", "rank1"): r}, {}) for r in rows])
        alone += [abs(each.mean) <= each.margin for each in found]
        uncorrected.append(all(alone[-10:]))
        together.append(all(abs(each.mean) <= each.corrected_margin for each in found))
    assert 0.93 <= np.mean(alone) <= 0.97
    assert np.mean(uncorrected) < 0.85 < 0.92 <= np.mean(together)


@pytest.mark.filterwarnings("ignore:In x, ")
def test_sampling_the_easy_pairs_hardly_moves_an_interval(rows_of, monkeypatch):
    plan = plan_of_pairs(DATASET, {"1": Verification(pairs=PAIRS, same=SAME)}, "x")
    scores = pair_scores(np.random.default_rng(0))
    whole = rows_of(plan, scores)
    monkeypatch.setattr(assessment, "_KEPT_AN_OCTAVE", 1000)
    sampled = rows_of(plan, scores)
    assert sampled["auc"]["bootstrap"] != whole["auc"]["bootstrap"]
    for name, row in whole.items():
        assert sampled[name]["mean"] == row["mean"]
        assert sampled[name]["interval"] == pytest.approx(row["interval"], abs=0.005)
