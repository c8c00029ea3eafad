import csv
import json
import os
import shutil
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import ttest_rel

from herml_protocols import HermlError, report, run
from synthetic import measure, people_sets, write_npz, write_tree

NAMES = ["=1+1", "<img src=x>", "Zoë Ng", "007", "a,b", "$_x$"]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def muddled(tmp_path_factory):
    """A run on images, with odd names, and with sets filed under the wrong person."""
    root = tmp_path_factory.mktemp("report")
    tree = write_tree(root / "data", NAMES, sets=6)
    for name, other in pairwise(NAMES):
        (tree / name / "set0").rename(tree / other / "stray")
    run("identification", tree, ["herml", "mean-cosine"], folds=3, out=root / "a")
    run("identification", tree, "msm", folds=3, out=root / "=$b_{<")
    return root


@pytest.fixture
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu no-first-run disable-background-networking disable-quic"
    for flag in [*flags.split(), "disable-component-update", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_page_in_a_browser(muddled, browser):
    browser.get(report([muddled / "a", muddled / "=$b_{<"], muddled / "both").as_uri())
    seen = browser.execute_script(
        """document.querySelectorAll("details").forEach(each => each.open = true);
        return {
            headings: [...document.querySelectorAll("h2")].map(each => each.innerText),
            images: [...document.images].map(i => i.naturalWidth * i.src.startsWith("data:")),
            fetched: performance.getEntriesByType("resource").length,
            people: [...document.querySelectorAll("figcaption strong")].map(each => each.innerText),
            table: document.querySelector("#results").innerText,
        }"""
    )
    assert {"CMC", "Spread over folds", "Timings", "Chosen in training"} < set(seen["headings"])
    assert (len(seen["images"]) > 10, min(seen["images"]) > 0, seen["fetched"]) == (True, True, 0)
    assert set(NAMES[:2]) < set(seen["people"]) <= set(NAMES)
    rank1 = measure(json.loads((muddled / "a/results.json").read_text()), "rank1", "herml")
    assert f"a: herml\t{100 * rank1['mean']:.1f} ± {100 * rank1['std']:.1f}" in seen["table"]
    assert browser.get_log("browser") == []
    browser.set_window_size(420, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_names_stay_text_in_every_table_and_score_file(muddled):
    folder = report([muddled / "=$b_{<", muddled / "a"], muddled / "text").parent
    assert rows_of(folder / "tables/results.csv")[0]["method"] == "'=$b_{<: msm"
    assert r"=\$b\_\{\textless{}: msm &" in (folder / "tables/results.tex").read_text()
    assert r"| =\$b\_{\<: msm |" in (folder / "tables/results.md").read_text()
    assert (folder / "plots/cmc.pdf").read_bytes().startswith(b"%PDF")
    scores = rows_of(muddled / "a/scores/herml/identification-fold1.csv")
    assert {row["bio_ref_subject_id"] for row in scores} == {"'=1+1", *NAMES[1:]}


def test_intervals_are_paired_and_only_over_the_same_splits(npz, tmp_path):
    first = run("identification", npz, "mean-cosine", out=tmp_path / "a")
    second = run("identification", npz, "msm", out=tmp_path / "b")
    run("identification", npz, "msm", out=tmp_path / "c", seed=1)
    report([tmp_path / name for name in "abc"], tmp_path)
    paired, _, unpaired, *_ = rows_of(tmp_path / "tables/differences.csv")
    expected = ttest_rel(*(measure(each, "rank1")["folds"] for each in (second, first)))
    middle, margin = float(paired["difference"]), float(paired["margin95"])
    assert (middle - margin, middle + margin) == pytest.approx(expected.confidence_interval())
    assert (unpaired["margin95"], unpaired["basis"]) == ("", "different splits")


def test_one_fold_gets_its_interval_from_the_people(tmp_path):
    data = write_npz(tmp_path / "d.npz", *people_sets(people=10, sets=6, noise=2))
    results = run("identification", data, ["mean-cosine", "msm"], folds=1, out=tmp_path)
    # With one person a group, the jackknife of a mean is the t test over the people's own rates.
    rates = [
        10 * row["mean"] - 9 * np.array(row["jackknife"])
        for row in (measure(results, "rank1", name) for name in ("msm", "mean-cosine"))
    ]
    assert np.allclose(3 * np.array(rates), np.round(3 * np.array(rates)))
    low, high = ttest_rel(*rates).confidence_interval()
    margin = float(rows_of(tmp_path / "tables/differences.csv")[0]["margin95"])
    assert margin == pytest.approx((high - low) / 2)


@pytest.mark.filterwarnings("ignore:tar@far")
def test_a_second_run_leaves_nothing_of_the_first_but_the_users_files(npz, tmp_path):
    run("identification", npz, "msm", folds=2, out=tmp_path)
    (tmp_path / "scores/msm/mine.csv").touch()
    run("verification", npz, "mean-cosine", folds=2, out=tmp_path, scores=False)
    assert [path.name for path in tmp_path.glob("scores/*/*")] == ["mine.csv"]
    assert {path.stem for path in tmp_path.glob("plots/*")} == {"roc", "folds"}
    assert "msm" not in (tmp_path / "report.html").read_text().split("base64")[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "has no results.json"), ("{", "damaged"), ("[]", "damaged"), ('{"format":2}', "later")],
)
def test_a_folder_that_is_no_run(content, message, tmp_path):
    if content:
        (tmp_path / "results.json").write_text(content)
    with pytest.raises(HermlError, match=message):
        report(tmp_path)
