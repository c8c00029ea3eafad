"""What the cache spares a second run."""

import json
import signal
import subprocess
import sys

import pytest

from herml_protocols import HermlWarning, run
from herml_protocols._evaluation import experiment
from herml_protocols._media import images
from synthetic import write_tree

KILLED_IN_THE_THIRD_FOLD = """
import os, signal
from herml_protocols import run
from herml_protocols._evaluation import experiment
score = experiment.score_fold
def dying(pipeline, table, fold):
    if fold.name == "3":
        os.kill(os.getpid(), signal.SIGKILL)
    return score(pipeline, table, fold)
experiment.score_fold = dying
run("identification", "sets.npz", out="out", folds=4, jobs=1)
"""


def test_a_killed_run_resumes_to_the_same_results(npz, tmp_path, monkeypatch):
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_THIRD_FOLD], cwd=tmp_path)
    assert killed.returncode == -signal.SIGKILL
    whole = run("identification", npz, folds=4)
    scored, score = [], experiment.score_fold

    def noting(pipeline, table, fold):
        scored.append(fold.name)
        return score(pipeline, table, fold)

    monkeypatch.setattr(experiment, "score_fold", noting)
    run("identification", npz, out=tmp_path / "out", folds=4)
    assert sorted(scored) == ["3", "4"]
    assert json.loads((tmp_path / "out/results.json").read_text())["results"] == whole["results"]


def test_only_changed_sets_are_decoded_again_and_warnings_are_repeated(tmp_path, monkeypatch):
    tree, opened, original = write_tree(tmp_path / "data"), [], images.open_image
    monkeypatch.setattr(
        images, "open_image", lambda path, *more: opened.append(path) or original(path, *more)
    )
    (tree / "bo/set1/0.png").write_bytes(b"damaged")

    def files_read(method, **options):
        opened.clear()
        with pytest.warns(HermlWarning) as caught:
            run("identification", tree, method, folds=1, cache=tmp_path / "cache", **options)
        return len(opened), sorted(str(each.message) for each in caught)

    count, messages = files_read("herml")
    assert (count, len(messages)) == (48, 3)  # the damaged file, its cause, and too little data
    assert files_read("herml") == (0, messages)
    assert files_read("msm", equalize=False)[0] == 0
    (tree / "bo/set1/1.png").unlink()
    assert files_read("msm")[0] == 3
    assert files_read("msm", size="8x8")[0] == 47
