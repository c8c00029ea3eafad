"""However a run ends, its finished methods' results reach each output that still works."""

import json
import os
import signal
import subprocess
import sys

import pytest

from synthetic import people_sets, write_npz

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and limits")
STOPPING_PLUGIN = """
import os, signal
from herml_protocols.hookspecs import Method, Part, SetModeler, hookimpl

class Stopping(SetModeler):
    def model(self, sets, ctx):
        signal.raise_signal(signal.SIGTERM)

@hookimpl
def herml_set_modelers():
    return [Part("stopping", Stopping)]

@hookimpl
def herml_methods():
    return [Method("stopping", "", modeler="stopping", matcher="cosine")]
"""


def run_apart(data, *flags, **how):
    command = [sys.executable, "-m", "herml_protocols", "run", "identification", data]
    command += ["--jobs", "1", "--method", "mean-cosine", *flags]
    return subprocess.run(command, capture_output=True, text=True, cwd=data.parent, **how)


def methods_saved(folder):
    return json.loads((folder / "results/results.json").read_text())["methods"]


def files_limited_to(size):
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_stopped_run_prints_and_reports_its_finished_methods(npz, tmp_path):
    (tmp_path / "stopping.py").write_text(STOPPING_PLUGIN)
    done = run_apart(npz, "--plugin", "stopping.py", "--method", "stopping")
    assert done.returncode == 128 + signal.SIGTERM
    assert "mean-cosine" in done.stdout
    assert list(methods_saved(tmp_path)) == ["mean-cosine"]
    assert "mean-cosine" in (tmp_path / "results/report.html").read_text()


def test_a_full_disk_leaves_the_printed_table(npz):
    done = run_apart(npz, "--method", "mean-cosine:label=second", preexec_fn=files_limited_to(200))
    assert done.returncode == 2
    assert all(name in done.stdout for name in ("mean-cosine", "second", "rank1"))
    assert "Cannot write" in done.stderr
    assert "identification-fold1.csv" in done.stderr


def test_scores_that_do_not_fit_leave_the_results(tmp_path):
    data = write_npz(tmp_path / "d.npz", *people_sets(people=30, sets=6))
    done = run_apart(data, "--folds", "1", preexec_fn=files_limited_to(150_000))
    assert "identification-fold1.csv" in done.stderr
    assert methods_saved(tmp_path)["mean-cosine"]["score_files"] == []
