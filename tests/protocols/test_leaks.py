"""Splits and data that would flatter a run: refused, mended, or stated in the report."""

import shutil

import numpy as np
import pytest

from harness import plugin
from herml_protocols import HermlError, HermlWarning, run
from herml_protocols.hookspecs import Part, TrainableEncoder
from runs import rows_of, saved_results
from standins import write_ijb, write_rows
from synthetic import all_pairs, measure, people_sets, write_npz, write_tree

pytestmark = [
    pytest.mark.usefixtures("blank_plots"),
    pytest.mark.filterwarnings("ignore:tar@far|.* exact copies of others"),
]
ROLES = "fold,set_id,role\n1,0,gallery\n1,4,gallery\n1,8,train\n1,5,probe\n"
PAIRS = "fold,set_a,set_b,same\n1,4,5,1\n1,4,12,0\n"


@pytest.mark.parametrize(
    ("protocol", "text", "named"),
    [
        ("identification", ROLES + "1,0,probe", "results: 0"),
        ("identification", ROLES + "1,8,probe", "results: 8"),
        ("identification", ROLES + "1,1,probe", "1 = 0"),
        ("identification", ROLES + "1,2,probe", "2 = 0"),
        ("identification", ROLES + "1,9,probe\n1,10,gallery", "9 = 8"),
        ("verification", PAIRS + "1,3,3,1", "results: 3"),
        ("verification", PAIRS + "1,0,1,1", "0 = 1"),
        ("verification", PAIRS + "1,12,,train", "results: 12"),
        ("verification", PAIRS + "1,12,9,0\n1,8,,train", "9 = 8"),
        ("verification", "fold,set_a,set_b,same\n1,4,5,0\n1,4,12,1", "verdicts contradict"),
    ],
)
def test_own_splits_that_leak_are_refused(protocol, text, named, herml, tmp_path):
    sets, labels = people_sets()
    sets[1], sets[2], sets[9] = sets[0], sets[0][::-1], sets[8]
    data = write_npz(tmp_path / "d.npz", sets, labels)
    (tmp_path / "s.csv").write_text(text)
    done = herml("run", protocol, data, "--splits", "s.csv", "--method", "mean-cosine")
    assert (done.status, done.out) == (2, "")
    assert named in done.err.splitlines()[-1]
    assert not (tmp_path / "results").exists()


def test_a_copied_folder_is_refused_before_anything_is_cached(herml, tmp_path):
    tree = write_tree(tmp_path / "data")
    shutil.copytree(tree / "ann/set0", tree / "ann/again")
    (tmp_path / "s.csv").write_text("fold,set_id,role\n1,ann/set0,gallery\n1,ann/again,probe")
    done = herml("run", "identification", tree, "--splits", "s.csv", "--method", "mean-cosine")
    assert (done.status, (tmp_path / "results").exists()) == (2, False)
    assert "ann/again = ann/set0" in done.err


def test_training_on_the_tested_data_is_refused(npz):
    with pytest.raises(HermlError, match="= train:"):
        run("identification", npz, "mean-lda", train=npz)


@pytest.mark.parametrize("protocol", ["identification", "verification"])
def test_drawn_splits_give_the_figures_of_the_data_without_its_copies(protocol, tmp_path):
    sets, labels = people_sets(people=12, noise=3)
    once = run(protocol, write_npz(tmp_path / "a.npz", sets, labels), "mean-cosine")
    twice = write_npz(tmp_path / "b.npz", sets * 2, np.tile(labels, 2))
    with pytest.warns(HermlWarning, match="only the first is used: 0 = 48|tar@far"):
        assert run(protocol, twice, "mean-cosine")["results"] == once["results"]


def test_drawn_splits_pass_over_copied_files(herml, tmp_path):
    tree = write_tree(tmp_path / "data")
    shutil.copytree(tree / "ann/set0", tree / "ann/set9")
    done = herml("run", "identification", tree, "--method", "mean-cosine")
    assert done.status == 0
    assert "ann/set0 = ann/set9" in done.err
    assert "ann/set9" not in {row["set_id"] for row in rows_of(tmp_path / "results/splits.csv")}


def test_a_public_protocols_copies_are_stated_in_its_report(tmp_path):
    root = write_ijb(tmp_path / "IJBC")
    with (root / "meta/ijbc_template_pair_label.txt").open("r+") as pairs:
        template = pairs.read().split()[0]
        pairs.write(f"{template} {template} 1\n")
    with pytest.warns(HermlWarning, match="partial"):
        results = run("ijbc", root, "media-pool", features=root / "features.npy", out=tmp_path)
    assert template in results["data"]["copied_sets"]
    assert "are compared with themselves" in (tmp_path / "report.html").read_text()


def test_identical_folds_count_once(tmp_path):
    sets, labels = people_sets(sets=2, noise=3)
    sets[::2] = [frames[:1] for frames in sets[::2]]
    data = write_npz(tmp_path / "d.npz", sets, labels)
    row = measure(run("identification:task=v2s", data, "mean-cosine", out=tmp_path), "rank1")
    assert (len(row["folds"]), row["std"]) == (1, None)
    assert {row["fold"] for row in rows_of(tmp_path / "splits.csv")} == {"1"}


class Memoriser(TrainableEncoder):
    """Moves the sets that it was trained on far apart, by person, and leaves any other as it is."""

    size, colour = (12, 12), False

    def __init__(self, known=None):
        self.known = known or {}

    def fit(self, sets, supervision, ctx):
        return Memoriser({s.tobytes(): p for s, p in zip(sets, supervision.people, strict=True)})

    def encode(self, frames, ctx):
        vectors = frames.reshape(len(frames), -1).astype(float)
        if (person := self.known.get(frames.tobytes())) is None:
            return vectors
        return np.tile(np.eye(144)[person], (len(frames), 1))

    def state(self):
        return {}


def test_a_trained_encoders_threshold_is_set_on_people_it_has_not_seen(tmp_path):
    tree = write_tree(tmp_path / "data", [f"p{k}" for k in range(24)], sets=3, frames=2)
    plugins = [plugin(encoders=[Part("memoriser", Memoriser)])]
    results = run("verification", tree, "mean-cosine:encoder=memoriser", folds=2, plugins=plugins)
    assert measure(results, "accuracy")["mean"] > 0.9


def test_a_fold_trains_on_no_pair_with_a_set_that_it_tests(tmp_path):
    sets, labels = people_sets(people=16, noise=1)
    data, (pairs, same) = write_npz(tmp_path / "d.npz", sets, labels), all_pairs(labels)
    tested = [(1, 0, 1, 1), (1, 0, 4, 0), (1, 4, 5, 1), (1, 1, 5, 0)]
    others = [(2, a, b, int(s)) for (a, b), s in zip(pairs, same, strict=True) if a >= 8]

    def first_fold(rows):
        write_rows(tmp_path / "s.csv", [("fold", "set_a", "set_b", "same"), *rows], ",")
        run("verification", data, "herml-sgm", splits=tmp_path / "s.csv", folds=1, out=tmp_path)
        return next(tmp_path.glob("scores/*/*.csv")).read_text()

    assert first_fold([*tested, *others, (2, 0, 2, 1), (2, 9, 5, 0)]) == first_fold(tested + others)


def test_pairs_dealt_among_folds_still_give_an_accuracy(herml, tmp_path):
    data = write_npz(tmp_path / "d.npz", *people_sets())
    rows = [(f, k, k + f, 1) for f in (1, 2) for k in range(0, 32, 4)]
    rows += [(f, k, (k + 4 + f) % 32, 0) for f in (1, 2) for k in range(0, 32, 4)]
    write_rows(tmp_path / "s.csv", [("fold", "set_a", "set_b", "same"), *rows], ",")
    herml("run", "verification", data, "--splits", "s.csv", "--method", "mean-cosine")
    results = saved_results(tmp_path / "results")
    assert measure(results, "accuracy")["mean"] > 0.8
