"""The runner: what is fitted on what, what is shared, and what is kept."""

import errno
import os

import numpy as np
import pytest
from numpy.testing import assert_equal

from herml_plugin._numerics import assembly
from herml_protocols import HermlError, HermlWarning, run
from runs import saved_scores
from synthetic import measure, people_sets, write_npz, write_tree

pytestmark = pytest.mark.usefixtures("blank_plots")
LEARNING = ["herml", "herml-sgm", "herml-gmm", "mean-lda"]
few_pairs = pytest.mark.filterwarnings("ignore:tar@far")


@pytest.mark.parametrize("method", LEARNING)
def test_changing_the_other_probes_changes_no_score_of_the_first(method, tmp_path):
    sets, labels = people_sets(sets=5, frames=(20, 20))
    roles = {k: ["probe"] if k % 5 > 2 else ["train", "gallery"] for k in range(40)}
    rows = [f"1,{k},{role}" for k in roles for role in roles[k]]
    (tmp_path / "s.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    is_changed = (np.arange(40) % 5 > 2) & (np.arange(40) > 3)
    noise = np.random.default_rng(1).normal(5, 9, (40, 20, 16))

    def rank1_and_scores(*data):
        npz = write_npz(tmp_path / "d.npz", *data)
        results = run("identification", npz, method, splits=tmp_path / "s.csv", out=tmp_path)
        return measure(results, "rank1")["mean"], saved_scores(tmp_path).reshape(16, 24)[0]

    before = rank1_and_scores(sets, labels)
    after = rank1_and_scores(
        np.where(is_changed[:, None, None], noise, sets), np.where(is_changed, labels[::-1], labels)
    )
    assert after[0] < 0.5 < before[0]
    assert_equal(after[1], before[1])


@few_pairs
def test_a_folds_own_verdicts_change_neither_its_scores_nor_its_threshold(tmp_path):
    data = write_npz(tmp_path / "d.npz", *people_sets(people=18))
    run("verification", data, "mean-cosine", folds=3, out=tmp_path)
    lines = (tmp_path / "splits.csv").read_text().splitlines()
    flipped = [row[:-1] + str(1 - int(row[-1])) if row.startswith("1,") else row for row in lines]
    (tmp_path / "flipped.csv").write_text("\n".join(flipped))

    before, after = (
        run("verification", data, splits=tmp_path / f"{name}.csv", folds=1, out=tmp_path / name)
        for name in ("splits", "flipped")
    )
    assert measure(before, "accuracy")["mean"] > 0.9
    assert measure(after, "accuracy")["mean"] == pytest.approx(
        1 - measure(before, "accuracy")["mean"]
    )
    assert len({each["methods"]["herml"]["folds"][0]["threshold"] for each in (before, after)}) == 1
    assert_equal(saved_scores(tmp_path / "splits"), saved_scores(tmp_path / "flipped"))


def test_shuffled_identities_score_at_chance(tmp_path):
    sets, labels = people_sets(sets=12)
    data = write_npz(tmp_path / "d.npz", sets, np.random.default_rng(0).permutation(labels))
    assert measure(run("identification", data), "rank1")["mean"] < 2 / 8


def test_results_are_the_same_for_any_jobs(npz):
    alone, shared = (run("identification", npz, LEARNING, folds=2, jobs=n) for n in (1, 4))
    assert alone["results"] == shared["results"]


@pytest.fixture
def assembled(monkeypatch):
    """An item for each time that kernels were assembled."""
    calls, pair_cost = [], assembly._pair_cost
    monkeypatch.setattr(assembly, "_pair_cost", lambda *a: calls.append(1) or pair_cost(*a))
    return calls


def test_folds_and_methods_share_set_models_and_kernels(npz, modelled, assembled):
    run("identification", npz, ["herml", "herml-sgm"], folds=2)
    # Kernels among the sets that any fold trains on, and of the other sets with those.
    assert (modelled, len(assembled)) == ([48], 2)


def test_the_cache_is_reused_but_never_stale_or_trusted_when_damaged(
    npz, tmp_path, modelled, assembled
):
    def results(method="herml-sgm", cache=tmp_path / "cache", **options):
        modelled.clear()
        assembled.clear()
        return run("identification", npz, method, folds=2, cache=cache, **options)["results"]

    first = results()
    assert (results(), modelled, assembled) == (first, [], [])
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-2000] + bytes(100) + entry.read_bytes()[-1900:])
    assert results() == first
    assert modelled

    for change in ({"method": "herml-sgm:ridge=0.5"}, {"normalize": True}, {"seed": 1}):
        assert results(**change) == results(**change, cache=None)
    sets, labels = people_sets(sets=6, noise=4, seed=1)
    write_npz(npz, sets, np.roll(labels, 3))
    assert results() == results(cache=None) != first


def test_a_full_disk_leaves_the_earlier_results_whole(npz, tmp_path, monkeypatch):
    def content():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    run("identification", npz, "msm", out=tmp_path / "out")
    before = content()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with (
        pytest.warns(HermlWarning, match="not cached .* No space left"),
        pytest.raises(HermlError, match=r"Cannot write .*: No space left"),
    ):
        run("identification", npz, "mean-cosine", out=tmp_path / "out")
    assert content() == before


def test_a_users_own_splits_file_is_not_overwritten(npz, tmp_path):
    text = "Mine\nfold;set_id;role\n1;0;gallery\n1;1;probe"
    (tmp_path / "splits.csv").write_text(text)
    with pytest.raises(HermlError, match="would be replaced"):
        run("identification", npz, "msm", out=tmp_path)
    run("identification", npz, "msm", out=tmp_path, splits=tmp_path / "splits.csv")
    with pytest.raises(HermlError, match="would be replaced"):
        run("identification", npz, "msm", out=tmp_path)
    assert (tmp_path / "splits.csv").read_text() == text


def test_keywords_take_pythons_own_kinds_of_value(tmp_path):
    tree, one = write_tree(tmp_path / "caf\udce9"), np.int64(1)
    numbers = {"seed": one, "jobs": one, "folds": one, "memory": 2e9, "ranks": np.arange(1, 3)}
    results = run("identification", tree, iter(["msm"]), out=tmp_path, size=(8, 6), **numbers)
    assert (results["seed"], results["options"]["memory"]) == (1, 2 * 10**9)
    assert [row["measure"] for row in results["results"]] == ["rank1", "rank2"]
    assert 'size = "8x6"' in (tmp_path / "experiment.toml").read_text()
    with pytest.raises(TypeError, match="Unexpected keyword argument 'fold'"):
        run("identification", tree, fold=1)


def test_a_clip_filed_under_two_people_is_called_by_its_key(tmp_path):
    sets, labels = people_sets()
    data = write_npz(tmp_path / "d.npz", [*sets, sets[9]], [*labels, 0])
    rows = [f"1,{k},train" for k in range(2, 33)] + ["1,0,gallery", "1,1,probe"]
    (tmp_path / "s.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    with pytest.warns(HermlWarning) as caught:
        run("identification", data, splits=tmp_path / "s.csv")
    said = " ".join(str(each.message) for each in caught)
    assert "copies of others: 9 = 32" in said
    assert "Sets '9' and '32' are identical" in said


def test_a_rate_that_the_pairs_cannot_support_is_not_reported(npz):
    with pytest.warns(HermlWarning, match="tar@far=0.01 cannot be measured"):
        results = run("verification", npz, "mean-cosine")
    assert [row["measure"] for row in results["results"]] == [
        "accuracy",
        "auc",
        "eer",
        "tar@far=0.1",
    ]
