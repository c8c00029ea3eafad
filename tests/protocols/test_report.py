import json
import shutil
import subprocess
from contextlib import nullcontext
from itertools import pairwise, product

import numpy as np
import pytest
from scipy.stats import ttest_rel

from herml_protocols import HermlError, report, run
from runs import plots_left_blank, rows_of, saved_results
from synthetic import measure, people_sets, write_npz, write_tree

pytestmark = pytest.mark.usefixtures("blank_plots")
NAMES = ["=1+1", "<img src=x>", "Zoë Ng", "007", "a,b", "$_x$"]
LONG = "Ours with a very long name " + "and_an_unbroken_part_" * 4


@pytest.fixture(scope="module")
def muddled(tmp_path_factory):
    """A run on images, with odd names, and with sets filed under the wrong person."""
    root = tmp_path_factory.mktemp("report")
    tree = write_tree(root / "data", NAMES, sets=6)
    for name, other in pairwise(NAMES):
        (tree / name / "set0").rename(tree / other / "stray")
    with plots_left_blank():
        run("identification", tree, ["herml", "mean-cosine"], folds=3, out=root / "a")
        run("identification", tree, "msm", folds=3, out=root / "=$b_{<")
    report([root / "=$b_{<", root / "a"], root / "both")
    return root


def test_the_page_in_a_browser(muddled, browser):
    browser.get((muddled / "both/report.html").as_uri())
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
    rank1 = measure(saved_results(muddled / "a"), "rank1", "herml")
    assert f"a: herml\n{100 * rank1['mean']:.1f} ± {100 * rank1['std']:.1f}" in seen[
        "table"
    ].replace("\t", "\n")
    assert browser.get_log("browser") == []
    browser.set_window_size(420, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_names_stay_text_in_every_table_and_score_file(muddled):
    folder = muddled / "both"
    assert rows_of(folder / "tables/results.csv")[0]["method"] == "'=$b_{<: msm"
    assert r"=\$b\_\{\textless{}: msm &" in (folder / "tables/results.tex").read_text()
    assert r"| =\$b\_{\<: msm |" in (folder / "tables/results.md").read_text()
    assert (folder / "plots/cmc.pdf").read_bytes().startswith(b"%PDF")
    scores = rows_of(muddled / "a/scores/herml/identification-fold1.csv")
    assert {row["bio_ref_subject_id"] for row in scores} == {"'=1+1", *NAMES[1:]}


def without_draws(folder):
    """As the first release wrote them."""
    results = saved_results(folder)
    for row in results["results"]:
        del row["bootstrap"], row["interval"]
    (folder / "results.json").write_text(json.dumps(results))


def test_intervals_are_paired_and_only_over_the_same_splits(npz, tmp_path):
    first = run("identification", npz, "mean-cosine", out=tmp_path / "a")
    second = run("identification", npz, "msm", out=tmp_path / "b")
    run("identification", npz, "msm", out=tmp_path / "c", seed=1)
    report([tmp_path / name for name in "abc"], tmp_path)
    paired, _, unpaired, *_ = rows_of(tmp_path / "tables/differences.csv")
    assert paired["basis"] == "bootstrap over 8 people"
    assert (unpaired["margin95"], unpaired["basis"]) == ("", "different splits")

    without_draws(tmp_path / "a")
    report([tmp_path / name for name in "ab"], tmp_path)
    paired = rows_of(tmp_path / "tables/differences.csv")[0]
    expected = ttest_rel(*(measure(each, "rank1")["folds"] for each in (second, first)))
    middle, margin = float(paired["difference"]), float(paired["margin95"])
    assert (middle - margin, middle + margin) == pytest.approx(expected.confidence_interval())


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
    for tolerance in (0.15, 1e-6):  # by the bootstrap, and then by the jackknife itself
        margin = float(rows_of(report(tmp_path).parent / "tables/differences.csv")[0]["margin95"])
        assert margin == pytest.approx((high - low) / 2, rel=tolerance)
        if tolerance > 0.1:
            without_draws(tmp_path)


@pytest.fixture(scope="module")
def two_datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    methods = [f"msm:label={LONG}", "mean-cosine:label=50% & more_", "cdl"]
    for seed, (name, protocol) in enumerate(
        [("Faces", "identification"), ("Pairs", "verification")]
    ):
        data = write_npz(root / f"{name}.npz", *people_sets(people=24, sets=6, noise=2, seed=seed))
        with plots_left_blank() if protocol == "identification" else nullcontext():
            run(protocol, data, methods[: 3 - seed], folds=2, out=root / name.lower())
    report([root / "faces", root / "pairs"], root / "both")
    return [root / "faces", root / "pairs"]


def test_one_table_has_methods_as_rows_and_datasets_as_columns(two_datasets, tmp_path):
    report(two_datasets, tmp_path, columns="rank5, EER", decimals=2)
    lines = (tmp_path / "tables/results.md").read_text().splitlines()
    header, _, ours, _, rival = ([cell.strip(" *") for cell in s.split("|")[1:-1]] for s in lines)
    eer = measure(saved_results(two_datasets[1]), "eer", LONG)
    assert header == ["Method (%)", "Faces: Rank-5", "Pairs: EER"]
    assert ours[2] == f"{100 * eer['mean']:.2f} ± {100 * eer['std']:.2f}"
    assert (rival[0], rival[2]) == ("cdl", "")
    with pytest.raises(HermlError, match=r"no measure 'rank2'\. Choose from: rank1"):
        report(two_datasets, tmp_path, columns="rank2")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles_and_fits_a_column(two_datasets, muddled, tmp_path):
    for number, folder in enumerate(
        [two_datasets[1].with_name("both"), two_datasets[1], muddled / "both"]
    ):
        shutil.copy(folder / "tables/results.tex", tmp_path / f"{number}.tex")
    tables = "".join(rf"\begin{{table}}\input{{{k}}}\end{{table}}" for k in range(3))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}Text.{tables}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Overfull" in done.stdout) == (0, False), done.stdout


def test_long_names_push_no_figure_out_of_sight(two_datasets, browser):
    for width, (name, title) in product([1280, 390], [("pairs", "Pairs"), ("both", "Faces")]):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.get((two_datasets[0].with_name(name) / "report.html").as_uri())
        edges = browser.execute_script(
            """return [...document.querySelectorAll("#results td, #differences td")]
                .map(cell => cell.getBoundingClientRect().left + cell.scrollWidth)"""
        )
        assert len(edges) > 10
        assert max(edges) <= width
        assert title in browser.title
        assert browser.execute_script(
            'return [...document.querySelectorAll("#results .scroll, #differences .scroll")]'
            ".every(each => each.scrollWidth <= each.clientWidth)"
        )


@pytest.mark.filterwarnings("ignore:tar@far")
def test_a_second_run_leaves_nothing_of_the_first_but_the_users_files(npz, tmp_path):
    run("identification", npz, "msm", folds=2, out=tmp_path)
    (tmp_path / "scores/msm/mine.csv").touch()
    run("verification", npz, "mean-cosine", folds=2, out=tmp_path, scores=False)
    assert [path.name for path in tmp_path.glob("scores/*/*")] == ["mine.csv"]
    assert {path.stem for path in tmp_path.glob("plots/*")} == {"roc", "det", "folds"}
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
