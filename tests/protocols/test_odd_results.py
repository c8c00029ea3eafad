"""Unusual plans and plugins, damaged files, and names that are not plain text."""

import io
import json
import zipfile
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from harness import plugin
from herml_protocols import HermlError, HermlWarning, Pipeline, report, run
from herml_protocols._report import plots
from herml_protocols.hookspecs import (
    Dataset,
    EvaluationProtocol,
    Fold,
    Identification,
    Part,
    Plan,
    SetModeler,
    Supervision,
    Verification,
)
from runs import saved_results
from synthetic import REPOSITORY, measure, people_sets, write_npz

pytestmark = pytest.mark.usefixtures("blank_plots")
SETS, LABELS = people_sets(people=12, noise=3)
DATASET = Dataset(keys=list(map(str, range(48))), people=list(map(str, LABELS)), sources=SETS)
RANKS = Identification(gallery=np.arange(0, 48, 4), probes=np.arange(1, 48, 4))


def run_folds(*tests, methods="mean-cosine", modelers=(), **options):
    """A run of a stranger's protocol, with these tests in its folds."""
    train = np.flatnonzero(np.arange(48) % 4 > 1)
    fold = Fold(name="", train=train, supervision=Supervision.from_labels(LABELS[train]), tests={})
    folds = [replace(fold, name=str(k), tests=each) for k, each in enumerate(tests, 1)]

    class Protocol(EvaluationProtocol):
        def plan(self, data, request):
            return Plan(dataset=DATASET, folds=folds)

    stranger = plugin(protocols=[Part("odd", Protocol)], set_modelers=modelers)
    return run("odd", ".", methods, plugins=[stranger], **options)


def test_folds_may_differ_in_their_experiments(tmp_path):
    results = run_folds({"a b": RANKS}, {"a b": RANKS, "A_b": RANKS}, {"c": RANKS}, out=tmp_path)
    counts = {row["experiment"]: len(row["folds"]) for row in results["results"]}
    assert counts == {"a b": 2, "A_b": 1, "c": 1}
    assert len({path.name.lower() for path in tmp_path.glob("scores/*/*")}) == 4


def test_too_many_folds_are_refused():
    with pytest.raises(HermlError, match=r"1,001 folds.* 1,000"):
        run_folds(*[{"a": RANKS}] * 1001)


def test_lopsided_pairs_get_a_warning_and_pairs_of_one_kind_no_measure():
    pairs = np.column_stack(np.triu_indices(48, 1))
    same = LABELS[pairs[:, 0]] == LABELS[pairs[:, 1]]
    tests = {
        "all": Verification(pairs=pairs, same=same),
        "mates": Verification(pairs=pairs[same], same=same[same]),
    }
    with (
        pytest.warns(HermlWarning, match="In all, 93.6% of the pairs show different people"),
        pytest.warns(HermlWarning, match="mates is not measured in fold 1"),
    ):
        rows = run_folds(tests)["results"]
    assert {row["experiment"] for row in rows} == {"all"}


@pytest.mark.parametrize(
    ("chosen", "recorded"),
    [
        ({"k": np.int64(3), "loss": np.nan, "on": np.True_}, {"k": 3, "loss": None, "on": True}),
        ({"weights": np.array([0.25, 0.75])}, {"weights": [0.25, 0.75]}),
        ({"weights": {np.int64(1): "x"}, "at": Path("f")}, {"weights": {"1": "x"}, "at": "f"}),
    ],
)
def test_whatever_a_plugin_chose_is_recorded(chosen, recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(Pipeline, "chosen", chosen)
    results = run_folds({"a": RANKS}, out=tmp_path, cache=False)
    assert results == saved_results(tmp_path)
    assert results["methods"]["mean-cosine"]["folds"][0]["chosen"] == recorded


def test_a_bug_beside_other_methods_keeps_its_traceback(tmp_path):
    class Buggy(SetModeler):
        def model(self, sets, ctx):
            return {}["absent"]

    methods = ["msm", "mean-cosine:modeler=buggy,label=mine"]
    with pytest.warns(HermlWarning, match=r'test_odd_results.py, line .*"tracebacks" in .*\.json'):
        run_folds({"a": RANKS}, methods=methods, modelers=[Part("buggy", Buggy)], out=tmp_path)
    results = saved_results(tmp_path)
    assert results["failed"] == {"mine": "It raised KeyError('absent')."}
    assert 'return {}["absent"]' in results["tracebacks"]["mine"]


def test_equal_differences_give_no_interval(tmp_path):
    run_folds({"a": RANKS}, {"a": RANKS}, methods=["media-pool", "mean-cosine"], out=tmp_path)
    rows = (tmp_path / "tables/differences.csv").read_text().splitlines()[1:]
    assert [r.split(",")[-3:] for r in rows] == [["", "equal differences for 12 people", ""]] * 2


def test_the_page_counts_the_folds_that_came_from_the_cache(tmp_path):
    for cached in (False, True):
        run_folds({"a": RANKS}, out=tmp_path)
        assert ("Folds from the cache" in (tmp_path / "report.html").read_text()) == cached


def test_the_best_of_each_dataset_is_bold(tmp_path):
    best = set()
    for name, noise in (("easy", 1.2), ("hard", 2.5)):
        data = write_npz(tmp_path / f"{name}.npz", *people_sets(noise=noise))
        results = run("identification", data, ["cdl", "mean-cosine"], folds=1, out=tmp_path / name)
        rates = {each: measure(results, "rank1", each)["mean"] for each in results["methods"]}
        best.add(f"{name}: {max(rates, key=rates.get)}")
    report([tmp_path / "easy", tmp_path / "hard"], tmp_path)
    lines = (tmp_path / "tables/results.md").read_text().splitlines()
    rows = [line[2:].split(" | ") for line in lines]
    bold = {(k, row[0]) for row in rows for k, cell in enumerate(row) if cell.startswith("**")}
    assert {f"{rows[0][k].partition(':')[0]}: {name}" for k, name in bold} == best


@pytest.mark.usefixtures("real_plots")
def test_control_characters_stay_text_everywhere_but_in_json(tmp_path):
    name, shown = "a\x1b[2J\nb\u202ec", r"a\x1b[2J\nb\u202ec"
    results = run_folds({name: RANKS}, out=tmp_path)
    assert results["results"][0]["experiment"] == name
    ElementTree.parse(tmp_path / "plots/cmc.svg")
    for file in (tmp_path / "report.html", tmp_path / "plots/cmc.svg", *tmp_path.glob("tables/*")):
        assert not {"\x1b", "\u202e"} & set(file.read_text(encoding="utf-8")), file
    assert shown in (tmp_path / "report.html").read_text(encoding="utf-8")


def places(value, path=()):
    """The path to each key, and to the first item of each list."""
    steps = value if isinstance(value, dict) else [0][: len(value)] if type(value) is list else ()
    for step in steps:
        yield (*path, step)
        yield from places(value[step], (*path, step))


def test_a_missing_key_or_a_wrong_type_in_results_is_refused_or_harmless(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "draw_plots", lambda *_: {})  # which is slow
    text, refusals = json.dumps(run_folds({"a": RANKS})), []
    for *path, last in places(json.loads(text)):
        for wrong in ("absent", [None]):
            holder = reduce(getitem, path, results := json.loads(text))
            holder[last] = wrong
            if wrong == "absent":
                del holder[last]
            (tmp_path / "results.json").write_text(json.dumps(results))
            try:
                report(tmp_path)
            except HermlError as error:
                refusals.append(str(error))
    assert all("results.json is damaged" in message for message in refusals)
    assert any(message.endswith("field `folds_digest` - at `$.data`.") for message in refusals)


def rewritten(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(member, change(data) if member == name else data)
    return target


GALLERY = REPOSITORY / "tests/recognition/stored/format-1.gallery"


@pytest.mark.parametrize("member", ["outline.npy", "array0.npy"])
def test_a_header_that_claims_a_huge_array(member, herml, tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(huge := io.BytesIO(), header)
    rewritten(GALLERY, tmp_path / "g", member, lambda _: huge.getvalue())
    done = herml("gallery", "remove", "g", "anyone")
    assert (done.status, done.err) == (2, "Error: g is damaged, or is not a gallery file.\n")


def test_a_gallery_that_lacks_any_key_works_or_gets_one_message(herml, tmp_path):
    with np.load(GALLERY) as archive:
        text = archive["outline"].tobytes()
    dimension = json.loads(text)["model"]["reading"]["dimension"]
    np.save(tmp_path / "clip.npy", np.random.default_rng(0).random((9, dimension)))
    statuses = set()
    for *path, last in places(json.loads(text)):
        if last in (0, "$array"):
            continue
        del reduce(getitem, path, outline := json.loads(text))[last]
        np.save(file := io.BytesIO(), np.frombuffer(json.dumps(outline).encode(), np.uint8))
        rewritten(GALLERY, tmp_path / "g", "outline.npy", lambda _: file.getvalue())
        done = herml("identify", "g", "clip.npy")
        assert done.err.count("Error: ") == (done.status == 2), (path, last)
        statuses.add(done.status)
    assert 2 in statuses
