"""What a stranger's protocol or measure can do."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from harness import plugin
from herml_plugin.plugin import herml_methods
from herml_protocols import HermlError, HermlWarning, report, run, toolkit
from herml_protocols._formats.tables import read_records
from herml_protocols.hookspecs import (
    Dataset,
    EvaluationProtocol,
    Measure,
    Part,
)
from runs import rows_of
from synthetic import measure

pytestmark = [pytest.mark.usefixtures("blank_plots"), pytest.mark.filterwarnings("ignore:tar@far")]


def test_unreadable_images_are_counted_and_named(tmp_path):
    Image.new("RGB", (9, 9), "red").save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("no image")
    with pytest.warns(HermlWarning, match=r"^1 unreadable .*b\.png"):
        images = toolkit.read_images(toolkit.images_in(tmp_path), (4, 6), colour=True)
    assert (images.shape, images[0, 0, 0].tolist()) == ((1, 6, 4, 3), [255, 0, 0])


def test_a_list_without_a_header_may_have_rows_of_any_length(tmp_path):
    (tmp_path / "list").write_text("Trials\n1,2,3\n4;5\n6\n")
    rows = [(2, ["1", "2", "3"]), (3, ["4", "5"]), (4, ["6"])]
    assert list(read_records(tmp_path / "list")) == rows


@pytest.mark.parametrize("official", [True, False])
def test_a_methods_published_rates_stand_beside_an_official_run(official, npz):
    class Halves(EvaluationProtocol):
        def plan(self, data, splits):
            roles = {"train": [], "gallery": range(0, 48, 2), "probe": range(1, 48, 2)}
            plan = toolkit.plan_of_roles(toolkit.read_own_data(data), {"1": roles}, "halves")
            return replace(plan, official=official)

    plain = next(each for each in herml_methods() if each.name == "mean-cosine")
    rates = {("halves", "rank1"): 0.5, ("other", "rank1"): 0.7}
    mine = replace(plain, name="mine", published=rates, published_in="A paper")
    offers = plugin(protocols=[Part("halves", Halves)], methods=[mine])
    row = {"method": "mine", "experiment": "halves", "measure": "rank1", "mean": 0.5}
    expected = {"source": "A paper", "results": [row]} if official else None
    assert run("halves", npz, "mine", plugins=[offers])["published"] == expected


class Misses(Measure):
    lower_is_better = True

    def of_identification(self, scores, probe_people, gallery_people):
        return {"rank_misses": np.mean(gallery_people[scores.argmax(axis=1)] != probe_people)}


def bold_rows(folder, column):
    lines = (folder / "tables/results.md").read_text().splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in lines)
    return [row[0] for row in rows if row[header.index(column)].startswith("**")]


def test_a_plugins_measure_reaches_the_results_and_the_tables(npz, tmp_path):
    offers = plugin(measures=[Part("misses", Misses)])
    results = run("identification", npz, ["msm", "mean-cosine"], out=tmp_path, plugins=[offers])
    misses, hits = (measure(results, name, "msm") for name in ("rank_misses", "rank1"))
    assert misses["mean"] == pytest.approx(1 - hits["mean"])
    assert (misses["lower_is_better"], hits["lower_is_better"]) == (True, False)
    (best,) = bold_rows(tmp_path, "Rank-1")
    assert bold_rows(tmp_path, r"rank\_misses") == [best]


def test_the_lowest_eer_is_best_in_results_that_do_not_say_so(npz, tmp_path):
    results = run("verification", npz, ["msm", "mean-cosine"])
    for row in results["results"]:
        del row["lower_is_better"]
    (tmp_path / "results.json").write_text(json.dumps(results))
    best = min(results["methods"], key=lambda name: measure(results, "eer", name)["mean"])
    assert bold_rows(report(tmp_path).parent, "EER") == [best]


@pytest.mark.parametrize("answer", [{"rank1": 0}, {"odd": np.nan}, {"odd": 42}, 0.5, None])
def test_a_faulty_measure_costs_no_other(answer, npz):
    class Faulty(Measure):
        def of_identification(self, *_):
            return answer

    with pytest.warns(HermlWarning, match="The measure faulty failed"):
        results = run(
            "identification", npz, "msm", plugins=[plugin(measures=[Part("faulty", Faulty)])]
        )
    assert results["results"] == run("identification", npz, "msm")["results"]


def test_other_arrays_of_an_npz_become_columns(npz, tmp_path, caplog):
    arrays = dict(np.load(npz))
    sets = arrays["set_id"].astype(int)
    rows = np.arange(len(sets))
    camera = np.where(sets % 2, "=left", "a,b")
    odd = {"blur": rows, "mean": np.zeros(3), "notes": np.array([{}]), "time": rows * np.nan}
    np.savez(npz, **arrays, Quality=rows, camera=camera, key=sets * 2.0, **odd)
    with caplog.at_level(logging.INFO, "herml"):
        source = toolkit.read_own_data(npz).sources[5]
    assert {k: v.tolist() for k, v in source.columns.items()} == {"quality": [*rows[sets == 5]]}
    assert all(f"`{name}`" in caplog.text for name in odd)

    columns = run("identification", npz, "msm", folds=1, out=tmp_path)["data"]["columns"]
    assert {name: each["5"] for name, each in columns.items()} == {"camera": "=left", "key": "10"}
    scores = rows_of(tmp_path / "scores/msm/identification-fold1.csv")
    assert len(scores) == 24 * 24
    for row in scores:
        for side in ("probe", "bio_ref"):
            number = int(row[f"{side}_template_id"])
            assert row[f"{side}_camera"] == ("'=left" if number % 2 else "a,b")
            assert row[f"{side}_key_column"] == str(2 * number)


def test_a_column_needs_a_value_for_each_set():
    with pytest.raises(HermlError, match="camera has 2 values for 1 sets"):
        Dataset(keys=["a"], people=["x"], sources=[[]], columns={"camera": ["1", "2"]})
