import logging
import re
import statistics

import pytest

from herml_protocols import _report
from runs import saved_results
from synthetic import REPOSITORY, measure, people_sets, write_npz, write_tree

pytestmark = pytest.mark.usefixtures("blank_plots")


def test_run_prints_a_table_and_records_everything(herml, npz, tmp_path):
    given = "HERML-sgm:Zeta=0.5, max-sweeps=20"
    done = herml("run", "identification", npz, "--method", given, "--method", "msm", "--seed", 4)
    assert done.status == 0
    results = saved_results(tmp_path / "results")
    row = measure(results, "rank1", given)
    assert set(row) >= {"method", "experiment", "measure", "mean", "std", "sem", "folds"}
    assert row["mean"] == pytest.approx(statistics.mean(row["folds"]))
    assert row["std"] == statistics.stdev(row["folds"]) > 0
    assert f"{100 * row['mean']:.1f} ({100 * row['std']:.1f})" in done.out
    options = results["methods"][given]["learner"]["options"]
    defaults = {"statistics": "all", "prior": "inverse", "gamma": 1, "tol": 0.001}
    defaults["landmarks"] = "all"
    assert options == {"zeta": 0.5, "max_sweeps": 20, **defaults}
    assert (results["seed"], len(results["data"]["digest"])) == (4, 64)
    assert {"herml-plugin", "numba", "numpy"} <= set(results["versions"])


def test_a_second_run_in_the_same_folder_gives_fresh_results(herml, tmp_path):
    def digest_and_methods(*flags):
        assert herml("run", "identification", "data", *flags).status == 0
        results = saved_results(tmp_path / "results")
        return results["data"]["digest"], list(results["methods"])

    write_tree(tmp_path / "data")
    first, _ = digest_and_methods("--method", "msm")
    assert digest_and_methods("--method", "mean-cosine") == (first, ["mean-cosine"])
    (tmp_path / "data" / "bo" / "set0" / "0.png").unlink()
    assert digest_and_methods("--method", "msm")[0] != first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nothing data", "no protocol 'nothing'. Choose from: identification"),
        ("identification missing.npz", "no file or folder missing.npz"),
        ("identification data --method [b]cdl", r"no method '\[b\]cdl'. Choose from: herml,"),
        ("identification data --method herml:zeta=1", "herml has no option 'zeta'. Its options"),
        ("identification data --method herml:gamma=x", "gamma must be a number, not 'x'"),
        ("identification data --method herml:gamma=nan", "gamma must be finite"),
        ("identification data --method herml:gamma", "key=value"),
        ("identification data --splits none.csv", "Cannot read none.csv"),
        ("identification data --size 20", "WIDTHxHEIGHT"),
        ("identification data --size 4000x4000 --memory 500MB", "about 6.1 GB.*smaller --size"),
        ("identification data --size 1500x1500 --memory 1GB --method msm", "The subspaces would"),
        ("identification data --size 100x100 --memory 1GB", "about 12.0 GB.*smaller --size"),
        ("identification data --memory lots", "such as 8GB"),
        ("identification data --folds 0", "--folds must be from 1"),
        ("identification data --cache c --no-cache", "contradict each other"),
        ("identification a\x1b[2J\u202e.npz", r"a\\x1b\[2J\\u202e.npz"),
        ("identification data --jobs 0", "at least 1"),
        ("identification data --seed -1", "0 or more"),
        ("identification data --out data/ann/set0/0.png/x", "no writable folder"),
        ("identification:gallery=4 data", "No set is left as a probe"),
        ("identification:gallery=1 data", "Training needs at least two people.*mean-cosine"),
        ("identification:per_person=2 data", "for MATLAB files"),
        ("verification data", "Cannot draw 2 fold"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, message, herml, tmp_path):
    write_tree(tmp_path / "data")
    done = herml("run", *arguments.split())
    lines = [line for line in done.err.splitlines() if not re.search("done in|below 1 GB", line)]
    assert (done.status, done.out, len(lines)) == (2, "", 1)
    assert re.match(f"Error: .*{message}", lines[0])
    assert not (tmp_path / "results").exists()


def test_a_method_that_cannot_train_does_not_lose_the_others(herml, npz, tmp_path):
    done = herml("run", "identification:gallery=1", npz, "--method", "herml", "--method", "msm")
    results = saved_results(tmp_path / "results")
    assert (done.status, list(results["methods"]), list(results["failed"])) == (
        1,
        ["msm"],
        ["herml"],
    )
    assert "herml has no results. Training needs" in done.err


def test_a_warning_from_every_fold_is_printed_once(herml, tmp_path):
    done = herml("run", "identification", write_tree(tmp_path / "data"))
    assert (done.status, done.err.count("Warning: There is too little training data")) == (0, 1)


def test_a_notice_is_printed_once_and_a_lack_of_memory_is_one_message(herml, monkeypatch):
    def report(runs, out, **layout):
        for _ in range(2):
            logging.getLogger("herml").info("100% of\nthem")
        raise MemoryError

    monkeypatch.setattr(_report, "report", report)
    done = herml("report", "results")
    notice, error = done.err.splitlines()
    assert (done.status, notice, error[:21]) == (2, r"100% of\nthem", "Error: Memory ran out")


def test_names_in_a_table_and_an_echo_stay_text(herml, tmp_path):
    write_tree(tmp_path / "data", ["a\x1b[2J\nb"], sets=1)
    done = herml("extract", "data", "--out", "faces", "--detector", "none")
    assert done.out.splitlines()[1].startswith(r"a\x1b[2J\nb/set0 ")
    done = herml("fit", "data", "--out", "m\r", "--method", "mean-cosine")
    assert done.out.endswith("Saved to m\\r\n")


def test_the_demo_says_what_its_data_is_and_serves_the_readmes_python(herml, tmp_path):
    done = herml("demo")
    assert done.status == 0
    assert "synthetic" in done.out
    assert measure(saved_results(tmp_path / "herml-demo"), "rank1", "herml")["mean"] > 0.9
    names = {}
    exec(re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.S)[1], names)
    assert names["model"].score(names["data"].sets[1::2], names["data"].labels[1::2]) > 0.9

    assert herml("demo").status == 0  # it replaces its own data, and no other
    mine = write_npz(tmp_path / "herml-demo/synthetic.npz", *people_sets()).read_bytes()
    assert "synthetic.npz would be replaced" in herml("demo").err
    assert (tmp_path / "herml-demo/synthetic.npz").read_bytes() == mine
