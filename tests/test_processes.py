"""Threads, forks, start-up and installs that cannot be written to."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from herml_plugin import HERML, set_kernels
from synthetic import REPOSITORY, people_sets


def fit_and_score(seed=0):
    sets, labels = people_sets(dimension=80, frames=(40, 60), seed=seed)
    return HERML().fit(sets, labels).similarity(sets)


undisturbed = cache(fit_and_score)


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_python_threads_get_the_same_results_and_leave_blas_as_it_was():
    expected = [undisturbed(seed) for seed in (0, 1, 0, 1)]
    before = blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit_and_score, (0, 1, 0, 1))), expected)
    assert blas_threads() == before


def test_a_changed_thread_count_changes_no_result():
    expected = undisturbed(0)
    for count in (1, 3):
        with threadpool_limits(count):
            assert_array_equal(fit_and_score(), expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_gets_the_same_results():
    expected = undisturbed(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fit_and_score).get(timeout=120), expected)


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_listing_loads_no_heavy_library():
    code = """
import sys
from herml_protocols._cli.app import app
app(["list"], standalone_mode=False)
print(sorted({"numba", "sklearn", "scipy", "PIL", "h5py"} & set(sys.modules)))
"""
    output = python(code)
    assert "herml-gmm" in output
    assert output.endswith("[]\n")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_waits_for_no_busy_thread():
    code = """
import os, signal, threading
from herml_protocols import _report
from herml_protocols._cli.app import main
def report(runs, out, **layout):
    threading.Thread(target=threading.Event().wait).start()
    os.kill(os.getpid(), signal.SIGINT)
    threading.Event().wait()
_report.report = report
signal.signal(signal.SIGINT, signal.default_int_handler)
main(["report", "results"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (130, b"")


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    # Permissions do not stop root, so files stand where the cache folders would go.
    copy = tmp_path / "herml_plugin"
    shutil.copytree(REPOSITORY / "herml_plugin", copy, ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "_numerics" / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    environment = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home)}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = """
import herml_plugin
print(herml_plugin.__file__)
print(herml_plugin.set_kernels([[[1, 2], [3, 5]]]).sum())
"""
    location, total = python(code, cwd=tmp_path, env=environment).splitlines()
    assert location.startswith(str(copy))
    assert float(total) == pytest.approx(set_kernels([[[1, 2], [3, 5]]]).sum())
    assert not list(tmp_path.rglob("*.nbi"))
