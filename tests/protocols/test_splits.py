"""`--splits` files as people save them, and the splits that are drawn without one."""

import csv

import numpy as np
import pytest

from herml_protocols import HermlError, HermlWarning, run
from herml_protocols._plugins.registry import Registry
from herml_protocols.hookspecs import SplitRequest
from synthetic import measure, people_sets, write_npz, write_tree

pytestmark = pytest.mark.usefixtures("blank_plots")
ROLES = "fold,set_id,role\n1,0,train\n1,0,gallery\n1,6,gallery\n1,1,probe\n2,1,gallery\n2,0,probe\n"
PAIRS = "fold,set_a,set_b,same\n1,0,1,1\n1,0,6,0\n2,12,13,1\n2,12,18,0\n"

SAVED_AS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces around": lambda text: text.replace(",", " , "),
    "spaces between": lambda text: text.replace(",", "  "),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n"),
    "upper case": str.upper,
    "a title": lambda text: "My splits, version 2\nsep=,\n" + text,
    "quotes": lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "an index column": lambda text: "".join(f"x,{line}\n" for line in text.splitlines()),
    "columns reversed": lambda text: "\n".join(
        ",".join(line.split(",")[::-1]) for line in text.splitlines()
    ),
    "decimals": lambda text: text.replace("1,", "1.0,").replace("6,", "6.0,"),
    "the header again": lambda text: text + text.splitlines()[0],
}


def plan(protocol, data, text=None, **request):
    if text is not None:
        request["file"] = data.with_name("given.csv")
        request["file"].write_bytes(text if isinstance(text, bytes) else text.encode())
    chosen = Registry.load().choose("protocol", protocol)
    return chosen.built.plan(data, SplitRequest(**request))


@pytest.mark.parametrize("variant", SAVED_AS)
@pytest.mark.parametrize(("protocol", "text"), [("identification", ROLES), ("verification", PAIRS)])
def test_a_file_reads_the_same_however_it_was_saved(protocol, text, variant, npz):
    rows = plan(protocol, npz, SAVED_AS[variant](text)).splits
    assert [",".join(row) for row in rows] == text.splitlines()


@pytest.mark.parametrize(
    ("protocol", "text", "message"),
    [
        ("identification", ROLES + "\n2,99,probe", "line 9: the data has no set '99'"),
        ("identification", ROLES + "2,3,test", "line 8: the role 'test' is not"),
        ("identification", ROLES + "2,3", "line 8: role is missing"),
        ("identification", ROLES + "2,3,probe,4", "line 8: it has 4 fields"),
        ("identification", ROLES + '2,"3,probe\n2,4,probe', "line 8"),
        ("identification", ROLES + "3,3,probe", "line 8: fold 3.* no gallery"),
        ("identification", "fold,set_id,role\n", "no rows"),
        ("identification", "fold,set_id,role,role\n1,0,a,b", "role twice"),
        ("identification", "", "needs a header"),
        ("identification", PAIRS, "needs a header with the columns fold,set_id,role"),
        ("identification", ROLES.encode("utf-16"), "not UTF-8"),
        ("identification:people=unseen", ROLES, "drop --splits"),
        ("verification:pairs=1", PAIRS + "1,2,3,1\n", "pairs cannot apply to a splits file"),
        ("verification", PAIRS + "2,12,gone,0", "line 6: the data has no set 'gone'"),
        ("verification", PAIRS + "2,12,19,maybe", "line 6: same is 'maybe'"),
        ("verification", PAIRS + "3,24,25,1", "line 6: fold 3.* only same-person pairs"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(protocol, text, message, npz):
    with pytest.raises(HermlError, match=message):
        plan(protocol, npz, text)


@pytest.mark.parametrize(
    ("key", "saved"),
    [
        ("007", "7"),
        ("1.10", "1.1"),
        ("12e3", "1.20E+04"),
        ("123456789012", "1.2E+11"),
        ("123456789012", "1.23457E+11"),
        ("1234567890123456789", "1234567890123450000"),
        ("3-1", "1-Mar"),
        ("MARCH1", "Mar-01"),
        ("2024-03-01", "3/1/2024"),
    ],
)
def test_an_id_that_a_spreadsheet_changed_is_explained(key, saved, tmp_path):
    np.savez(data := tmp_path / "d.npz", features=np.eye(2), subject=[1, 1], set_id=["88", key])
    with pytest.raises(HermlError, match=f"line 3: .*spreadsheet.* taken '{key}' for a"):
        plan("identification", data, f"fold,set_id,role\n1,88,gallery\n1,{saved},probe")
    with pytest.raises(HermlError, match=r"no set '99'\. Its sets are"):
        plan("identification", data, "fold,set_id,role\n1,99,probe")


@pytest.mark.parametrize(("protocol", "text"), [("identification", ROLES), ("verification", PAIRS)])
def test_a_file_of_too_many_folds_is_refused_unless_few_are_run(protocol, text, npz):
    header, *rows = (line for line in text.splitlines() if not line.startswith("2"))
    many = "\n".join([header, *(f"{fold}{row[1:]}" for fold in range(2500) for row in rows)])
    with pytest.raises(HermlError, match=r"2,500 folds in .*given\.csv, and the limit is 1,000"):
        plan(protocol, npz, many)
    assert plan(protocol, npz, many, folds=2).folds[0].name == "0"


def test_keys_may_be_retyped_unless_that_is_ambiguous(tmp_path):
    root = write_tree(tmp_path / "data", people=["Zoe\u0308", "AB", "ab"], sets=2, frames=1)
    text = "fold,set_id,role\n1,zo\u00eb\\SET0\\,gallery\n1,ab/set1,probe\n"
    assert [row[1] for row in plan("identification", root, text).splits[1:]] == [
        "Zoe\u0308/set0",
        "ab/set1",
    ]
    with pytest.raises(HermlError, match="could be any of AB/set0, ab/set0"):
        plan("identification", root, text + "1,Ab/set0,probe")


@pytest.mark.filterwarnings("ignore:tar@far")
def test_names_stay_text_and_saved_splits_repeat_the_run(tmp_path):
    names = ["=1+1", "<script>", "Zoë Ng", "007", "-a,b", "'@c"]
    root = write_tree(tmp_path / "data", people=names)
    for protocol in ("identification", "verification:pairs=8"):
        out = tmp_path / protocol[:5]
        first = run(protocol, root, "msm", out=out)
        again = run(protocol, root, "msm", splits=out / "splits.csv", seed=9)
        assert again["results"] == first["results"]
        with (out / "splits.csv").open(encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
        people = {cell.split("/")[0] for cell in cells if "/" in cell}
        assert people == {"'=1+1", "<script>", "Zoë Ng", "007", "'-a,b", "''@c"}


def test_a_probe_who_is_not_enrolled_is_reported_and_is_no_miss(tmp_path):
    data = write_npz(tmp_path / "sets.npz", *people_sets(sets=6))
    (tmp_path / "s.csv").write_text(ROLES + "1,40,probe")
    with pytest.warns(HermlWarning, match="not in the gallery.*: 40"):
        results = run("identification", data, "mean-cosine", splits=tmp_path / "s.csv")
    assert results["data"]["unenrolled_probes"] == ["40"]
    assert measure(results, "rank1")["folds"] == [1, 1]


def test_drawn_identification_trains_on_the_gallery_or_on_other_people(npz):
    for fold in plan("identification:gallery=2", npz, folds=3).folds:
        test = fold.tests["identification"]
        assert fold.supervision.same_people
        assert fold.train.tolist() == test.gallery.tolist()
        assert np.bincount(test.gallery // 6).tolist() == [2] * 8
        assert sorted([*test.gallery, *test.probes]) == list(range(48))
    for fold in plan("identification:people=unseen", npz).folds:
        test = fold.tests["identification"]
        assert not fold.supervision.same_people
        assert set(fold.train // 6).isdisjoint([*test.gallery // 6, *test.probes // 6])


def test_drawn_pairs_are_balanced_true_seeded_and_share_no_person(npz):
    drawn = plan("verification", npz, seed=3)
    assert len(drawn.folds) == 4
    for fold in drawn.folds:
        test = fold.tests["verification"]
        people = test.pairs // 6
        assert test.same.mean() == 0.5
        assert (test.same == (people[:, 0] == people[:, 1])).all()
        assert set(fold.train // 6).isdisjoint(people.ravel())
    assert drawn.splits == plan("verification", npz, seed=3).splits
    assert drawn.splits != plan("verification", npz, seed=4).splits
