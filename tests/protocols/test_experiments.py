"""What a paper's experiments need of `run`: strangers, stills, other training, groups, sweeps."""

import logging
import shutil

import h5py
import numpy as np
import pytest
import tomli_w
from numpy.testing import assert_allclose
from scipy.io import savemat

from herml_protocols import HermlError, HermlWarning, Pipeline, load_sets, run
from herml_protocols._runtime.messages import share_of
from runs import rows_of, saved_results, saved_scores
from standins import write_rows
from synthetic import REPOSITORY, all_pairs, measure, people_sets, write_npz, write_tree

pytestmark = [pytest.mark.usefixtures("blank_plots"), pytest.mark.filterwarnings("ignore:tar@far")]


def roles_of(folder):
    roles = {}
    for row in rows_of(folder / "splits.csv"):
        roles.setdefault(row["role"], []).append(int(row["set_id"]))
    return roles


@pytest.mark.usefixtures("real_plots")
def test_a_drawn_open_set_has_strangers_who_are_neither_enrolled_nor_trained_on(tmp_path):
    data = write_npz(tmp_path / "d.npz", *people_sets(people=20, noise=1))
    results = run("identification:strangers=0.25", data, "mean-cosine", folds=1, out=tmp_path)
    people = {role: {k // 4 for k in sets} for role, sets in roles_of(tmp_path).items()}
    assert (len(people["gallery"]), len(people["probe"])) == (15, 20)
    assert people["train"] == people["gallery"]
    assert 0 < measure(results, "tpir@fpir=0.1")["mean"] <= measure(results, "rank1")["mean"]
    assert (tmp_path / "plots/tpir.svg").exists()
    again = run("identification", data, "mean-cosine", splits=tmp_path / "splits.csv")
    assert again["results"] == results["results"]


@pytest.mark.parametrize(("task", "of_stills"), [("s2v", "gallery"), ("v2s", "probe")])
def test_stills_against_ones_own_clips(task, of_stills, npz, tmp_path):
    with pytest.raises(HermlError, match="48 sets, 0 are stills"):
        run(f"identification:task={task}", npz)
    sets, labels = people_sets(people=10)
    data = write_npz(npz, [s if k % 4 else s[:1] for k, s in enumerate(sets)], labels)
    results = run(f"identification:task={task},people=unseen", data, folds=1, out=tmp_path)
    roles = roles_of(tmp_path)
    assert [k % 4 for k in roles.pop(of_stills)] == [0] * 5
    assert len(roles.pop("train")) == 20
    assert [bool(k % 4) for k in roles.popitem()[1]] == [True] * 15
    assert measure(results, "rank1")["mean"] > 0.7  # chance is 0.2


def test_train_gives_the_scores_of_a_pipeline_fitted_on_that_data(npz, tmp_path):
    other = people_sets(people=10, seed=5)
    train = write_npz(tmp_path / "train.npz", *other)
    results = run("identification", npz, "mean-lda", train=train, folds=2, out=tmp_path)
    sets, tests = load_sets(npz).sets, rows_of(tmp_path / "splits.csv")
    probes, gallery = (
        [sets[int(r["set_id"])] for r in tests if (r["fold"], r["role"]) == ("1", role)]
        for role in ("probe", "gallery")
    )
    expected = Pipeline.of("mean-lda").fit(*other).score(probes, gallery)
    assert_allclose(saved_scores(tmp_path), expected.ravel(), atol=1e-6)
    assert results["options"]["train"] == str(train)
    alone = run("identification", npz, "mean-cosine", folds=2)["data"]
    assert all(results["data"][key] == alone[key] for key in ("sets", "people", "frames"))
    assert results["data"]["training"]["sets"] == len(other[0])


def test_train_warns_of_frames_that_are_also_tested(npz, tmp_path):
    sets, labels = people_sets(seed=5)
    sets[0] = np.r_[sets[0], load_sets(npz).sets[7][:1]]
    train = write_npz(tmp_path / "t.npz", sets, labels)
    with pytest.warns(HermlWarning, match=r"1 test set\(s\) share frames .*: 7\."):
        run("identification", npz, "mean-lda", train=train, out=tmp_path)
    assert "share frames with training sets" in (tmp_path / "report.html").read_text()


def test_ranks_in_verification_are_said_to_do_nothing(npz):
    with pytest.warns(HermlWarning, match="--ranks does nothing|tar@far") as caught:
        run("verification", npz, "mean-cosine", ranks="1,3", folds=2)
    assert any("--ranks does nothing" in str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("errors", "trials", "text"),
    [
        (6.0, 200, "3.00% (6/200)"),
        (0.0, 50, "0.00% (0/50)"),
        (1.5, 4, "37.50% (1.5/4)"),
        (1234.0, 15_000_000, "0.0082% (1,234/15,000,000)"),
    ],
)
def test_a_groups_rate_cannot_be_read_as_a_count(errors, trials, text):
    assert share_of(errors, trials) == text


def test_verification_splits_can_name_labelled_training_sets(tmp_path):
    sets, labels = people_sets(people=12, noise=1)
    data, (pairs, same) = write_npz(tmp_path / "d.npz", sets, labels), all_pairs(labels[:16])
    rows = [
        ("fold", "set_a", "set_b", "same"),
        *((1, *p, int(s)) for p, s in zip(pairs, same, strict=True)),
    ]
    write_rows(tmp_path / "s.csv", rows + [(1, k, "", "Train") for k in range(16, 48)], ",")
    with pytest.warns(HermlWarning, match="always saying so"):
        results = run("verification", data, "mda", splits=tmp_path / "s.csv", out=tmp_path)
    expected = Pipeline.of("mda").fit(sets[16:], labels[16:]).symmetric().score(sets, pairs=pairs)
    assert_allclose(saved_scores(tmp_path), expected, rtol=1e-5)
    assert "accuracy" in {row["measure"] for row in results["results"]}


@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_a_matrix_with_a_csv_of_ids_is_as_an_npz(suffix, npz, tmp_path):
    arrays, matrix = np.load(npz), tmp_path / f"dump{suffix}"
    if suffix == ".npy":
        np.save(matrix, arrays["features"])
    else:
        with h5py.File(matrix, "w") as file:
            file["features"], file["boxes"] = arrays["features"], np.ones((3, 4))
    with pytest.raises(HermlError, match="is half of the data"):
        load_sets(matrix)
    rows = [("Set ID", "Subject"), *zip(arrays["set_id"], arrays["subject"], strict=True)]
    for name in ("dump.csv", "ids.csv"):
        write_rows(tmp_path / name, [("Exported ids",), *rows, ()], ";")
    expected = run("identification", npz, "msm")["results"]
    assert run("identification", matrix, "msm")["results"] == expected
    assert (
        run("identification", tmp_path / "ids.csv", "msm", features=matrix)["results"] == expected
    )
    write_rows(tmp_path / "dump.csv", rows[:-1], ",")
    with pytest.raises(HermlError, match="must have a row of numbers for each of the"):
        load_sets(matrix)


def test_retyped_ids_and_groups_are_the_same_ones(tmp_path):
    np.save(tmp_path / "d.npy", np.random.default_rng(0).normal(size=(6, 4)))
    rows = [("Ann Lee", "a 1", "door"), ("Ann Lee", "a\xa01", "Door"), ("Ann\xa0Lee", 2, "desk")]
    rows += [("bo", 3, "door"), ("bo", 4, "desk"), ("bo", "4.0", "desk")]
    write_rows(tmp_path / "d.csv", [("subject", "set_id", "camera"), *rows], ",")
    data = run("identification", tmp_path / "d.npy", "mean-cosine", folds=1)["data"]
    assert (data["sets"], data["people"], data["columns"]["camera"]["a 1"]) == (4, 2, "door")


def with_cameras(npz):
    arrays = dict(np.load(npz))
    np.savez(npz, **arrays, Camera=np.where(arrays["set_id"] % 2, "far", "near"))
    return npz


def test_groups_share_one_threshold(npz, tmp_path):
    run("verification", npz, "msm", folds=2, out=tmp_path / "drawn", scores=False)
    splits = tmp_path / "drawn/splits.csv"
    results = run(
        "verification", with_cameras(npz), "msm", by="camera", splits=splits, folds=1, out=tmp_path
    )
    pairs = [row for row in rows_of(splits) if row["fold"] == "1"]
    scores, same = saved_scores(tmp_path), np.array([row["same"] == "1" for row in pairs])
    far = np.array([int(row["set_a"]) % 2 + int(row["set_b"]) % 2 for row in pairs])
    threshold = min(t for t in scores if np.mean(scores[~same] >= t) <= 0.1)
    expected = {}
    for count, group in enumerate(["near", "far / near", "far"]):
        expected[group, "fnmr@far=0.1"] = np.mean(scores[same & (far == count)] < threshold)
        expected[group, "fmr@far=0.1"] = np.mean(scores[~same & (far == count)] >= threshold)
    found = rows_of(tmp_path / "tables/groups.csv")
    assert {(r["group"], r["measure"]): float(r["rate"]) for r in found} == pytest.approx(expected)
    assert "Errors by group" in (tmp_path / "report.html").read_text()
    assert len(results["methods"]["msm"]["groups"]) == 6


def test_the_groups_errors_add_up_to_the_whole(npz):
    with pytest.raises(HermlError, match=r"no such column\. It has Camera"):
        run("identification", with_cameras(npz), by="sex")
    results = run("identification", npz, "mean-cosine", by="camera")
    errors, trials = np.sum(
        [(row["errors"], row["trials"]) for row in results["methods"]["mean-cosine"]["groups"]], 0
    )
    assert errors / trials == pytest.approx(1 - measure(results, "rank1")["mean"])


def test_a_group_is_one_in_any_spelling(npz):
    arrays = dict(np.load(npz))
    np.savez(npz, **arrays, place=np.array(["Caf\xe9", "cafe\u0301 "])[arrays["set_id"] % 2])
    results = run("identification", npz, "mean-cosine", by="place")
    assert [row["group"] for row in results["methods"]["mean-cosine"]["groups"]] == ["Caf\xe9"]


@pytest.mark.usefixtures("real_plots")
def test_a_sweep_equals_separate_runs_and_models_the_sets_once(npz, tmp_path, modelled):
    alone = run("identification", npz, ["herml-sgm:zeta=0.1", "herml-sgm:zeta=2"], folds=2)
    modelled.clear()
    swept = run("identification", npz, "herml-sgm", sweep="zeta=0.1,2", folds=2, out=tmp_path)
    assert (swept["results"], modelled) == (alone["results"], [48])
    assert {"sweep", "learning"} <= {path.stem for path in tmp_path.glob("plots/*.pdf")}
    fold = swept["methods"]["herml-sgm:zeta=2"]["folds"][0]
    assert [len(curve) for curve in fold["curves"].values()] == [fold["chosen"]["sweeps"]]


def test_max_frames_keeps_frames_evenly(tmp_path):
    sets, labels = people_sets(frames=(9, 9), noise=3)
    data = write_npz(tmp_path / "all.npz", sets, labels)
    few = write_npz(tmp_path / "few.npz", [each[::4] for each in sets], labels)
    expected = measure(run("identification", few, "msm"), "rank1")["folds"]
    assert measure(run("identification", data, "msm", max_frames=3), "rank1")["folds"] == expected
    swept = run("identification", data, "msm", sweep="max-frames=3,9")
    assert measure(swept, "rank1", "msm (max_frames=3)")["folds"] == expected
    assert measure(swept, "rank1", "msm (max_frames=9)")["folds"] != expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweep": "zeta"}, "takes one KEY=a,b,c"),
        ({"sweep": "zeat=1,2"}, "none of the methods has that option"),
        ({"sweep": "ridge=1,x"}, "ridge must be a number"),
        ({"sweep": "max_frames=1,2", "max_frames": 3}, "not both"),
        ({"max_frames": 0}, "at least 1"),
        ({"folds": 2.5}, "folds must be a whole number, not 2.5"),
        ({"methods": []}, "Name at least one method"),
        ({"ranks": "1,top"}, "Ranks are whole numbers"),
        ({"methods": ["msm:label=A", "cdl:label=A"]}, "Two methods are called 'A'"),
    ],
)
def test_bad_settings_are_refused(options, message, npz):
    with pytest.raises(HermlError, match=message):
        run("identification", npz, **options)


def test_timing_trains_afresh_though_the_scores_are_cached(npz, tmp_path, modelled):
    run("identification", npz, "cdl", folds=1, out=tmp_path)
    modelled.clear()
    results = run("identification", npz, "cdl", folds=1, out=tmp_path, timing=True)
    details = results["methods"]["cdl"]
    assert details["folds"][0]["cached"]
    assert modelled == 2 * [24, 24, 24]  # twice: the training sets, the gallery and the probes
    (row,) = rows_of(tmp_path / "tables/timings.csv")
    assert float(row["probe_seconds"]) == details["timing"]["probe"] > 0


def test_a_runs_own_config_repeats_it_from_any_folder(npz, herml, tmp_path, monkeypatch):
    flags = "--method msm:label=Ours --method cdl --ranks 1,3 --seed 4 --folds 2 --max-frames 5"
    assert herml("run", "identification:gallery=2", npz.name, *flags.split()).status == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert herml("run", "--config", "../results/experiment.toml").status == 0
    first, second = (
        saved_results(folder / "results")["results"]
        for folder in (tmp_path, tmp_path / "elsewhere")
    )
    assert first == second
    assert [(r["method"], r["measure"]) for r in first[:2]] == [
        ("Ours", "rank1"),
        ("Ours", "rank3"),
    ]


def test_flags_overrule_a_config_whose_paths_start_at_its_folder(npz, herml, tmp_path):
    (tmp_path / "paper").mkdir()
    text = 'protocol = "identification"\ndata = "../sets.npz"\nMethod = "msm"\nseed = 3\nfolds = 4'
    (tmp_path / "paper/a.toml").write_text(f'\ufeff{text}\nout = "one"')
    assert herml("run", "--config", "paper/a.toml", "--seed", "0").status == 0
    results = saved_results(tmp_path / "paper/one")
    assert (results["seed"], results["options"]["folds"]) == (0, 4)
    assert list(results["methods"]) == ["msm"]
    assert run(config="paper/a.toml", seed=0)["results"] == results["results"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fold = 3", "Is folds meant"),
        ('folds = "3"', "folds must be a whole number"),
        ("folds = true", "folds must be a whole number"),
        ("cache = true", "cache must be a folder in quotes, or false, not True"),
        ("method = [1]", "method must be text in quotes, or a list of such"),
        ("max-frames = 1\nmax_frames = 2", "sets max_frames twice"),
        ('protocol = "identification"\ndata = "~$x.csv"', "no file or folder"),
        ("data = clips", "is not TOML"),
        ("seed = 1", "Give a PROTOCOL and its DATA"),
    ],
)
def test_a_faulty_config_is_explained(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(HermlError, match=message):
        run(config=tmp_path / "a.toml")


def test_a_config_of_the_users_own_is_not_replaced(npz, tmp_path, caplog):
    text = 'protocol = "identification"\ndata = "sets.npz"\nmethods = ["msm"]  # mine'
    (tmp_path / "experiment.toml").write_text(text)
    with caplog.at_level(logging.INFO):
        run(config=tmp_path / "experiment.toml", out=tmp_path)
    assert (tmp_path / "experiment.toml").read_text() == text
    assert "is yours" in caplog.text


TABLE_PLUGIN = """
import numpy as np
from herml_protocols.hookspecs import Method, Option, Part, SetModeler, SetModels, hookimpl

class Weighted(SetModeler):
    def __init__(self, declared, plain):
        self.weights = np.loadtxt(declared or plain)

    def model(self, sets, ctx):
        return SetModels({"vector": np.array([s.mean(axis=0) * self.weights for s in sets])})

@hookimpl
def herml_set_modelers():
    options = [Option("declared", "", "", is_path=True), Option("plain", "", "")]
    return [Part("weighted", Weighted, "", options)]

@hookimpl
def herml_methods():
    return [Method("weighted", "", modeler="weighted", matcher="cosine")]
"""


@pytest.mark.parametrize(
    "settings",
    [
        {"data": "sets.mat:labels=labels.txt"},
        {"data": "sets.mat:labels=names"},
        {"data": "sets.mat", "protocol": "identification:labels=labels.txt"},
        {"train": "other.mat:labels=labels.txt", "methods": ["mean-lda"]},
        {"methods": ["weighted:declared=w.txt", "weighted:modeler.plain=w.txt"]},
        {"methods": ["weighted"], "sweep": "declared=w.txt"},
    ],
)
def test_a_path_within_a_spec_gives_the_same_run_from_any_folder(settings, tmp_path, monkeypatch):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    sets, labels = people_sets(noise=2)
    for folder, names, weights in (home, labels, [1, 0]), (elsewhere, np.roll(labels, 2), [0, 1]):
        folder.mkdir()
        np.savetxt(folder / "w.txt", weights * 8)
        for name in ("labels.txt", "names"):
            np.savetxt(folder / name, names, "%d")
    for name, matrices in ("sets.mat", sets), ("other.mat", people_sets(seed=1)[0]):
        cells = np.empty(len(matrices), object)
        cells[:] = matrices
        savemat(home / name, {"sets": cells})
    (home / "table.py").write_text(TABLE_PLUGIN)
    usual = {"protocol": "identification", "data": "sets.mat:per_person=4", "methods": ["msm"]}
    settings = usual | {"folds": 2, "plugins": ["table.py"]} | settings
    (home / "own.toml").write_text(tomli_w.dumps(settings))

    def figures(**keywords):
        results = run(**keywords)
        assert results["data"]["name"] == "sets"
        return [row["folds"] for row in results["results"]]

    monkeypatch.chdir(home)
    first = figures(**settings, out="out")
    monkeypatch.chdir(elsewhere)
    assert figures(config="../home/out/experiment.toml") == first
    assert figures(config="../home/own.toml") == first


@pytest.mark.parametrize("encoder", ["net.onnx:mean=0,std=1", "onnx:model=net.onnx,mean=0,std=1"])
def test_a_configs_network_lies_beside_it(encoder, herml, tmp_path):
    write_tree(tmp_path / "paper/data")
    shutil.copy(REPOSITORY / "tests/released/stored/net.onnx", tmp_path / "paper")
    settings = {"protocol": "identification", "data": "data", "methods": "mean-cosine"}
    text = tomli_w.dumps(settings | {"encoder": encoder, "detector": "none"})
    (tmp_path / "paper/a.toml").write_text(text)
    assert herml("run", "--config", "paper/a.toml").status == 0
    assert herml("run", "--config", "results/experiment.toml", "--out", "again").status == 0
