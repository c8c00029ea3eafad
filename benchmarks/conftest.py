"""Speed targets, each a ratio to a baseline timed in the same run."""

import io
import os
import shutil
import statistics
import subprocess
import time
import zipfile
from functools import cache
from pathlib import Path

import pytest

from shapes import cpu_clock

_NOTES = pytest.StashKey[list]()
_RELEASE = "3432eeb"
# An installed package starts from compiled files, so the commands that are timed must too.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run at a tiny size, without targets")


@pytest.fixture
def tiny(request, benchmark):
    benchmark.extra_info["tiny"] = request.config.getoption("--tiny")
    return benchmark.extra_info["tiny"]


@pytest.fixture(scope="session")
def checkout_of(tmp_path_factory):
    """Gives a folder with a commit. To run that, put it and its `protocols` on PYTHONPATH."""

    @cache
    def checkout(commit):
        if not shutil.which("git"):
            pytest.skip(f"needs git, to fetch commit {commit}")
        command = ["git", "archive", "--format=zip", commit]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
        if done.returncode:
            pytest.skip(f"needs a git clone with commit {commit}: {done.stderr.decode().strip()}")
        folder = tmp_path_factory.mktemp(commit)
        zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)
        return folder

    return checkout


@pytest.fixture
def released_checkout(checkout_of):
    return checkout_of(_RELEASE)


@pytest.fixture
def note(benchmark, request):
    """Save figures with the benchmark's results, and print them at the end."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        request.config.stash.setdefault(_NOTES, []).append(f"{request.node.name}: {shown}")

    return add


@pytest.fixture
def verdict(benchmark, tiny, note):
    """Fail unless what was benchmarked is `target` times as fast as the baseline."""

    def judge(baseline_took, target):
        if tiny or not benchmark.stats:
            return
        ours_took = benchmark.stats["median"]
        ratio = baseline_took / ours_took
        note(seconds=ours_took, baseline_seconds=baseline_took, ratio=ratio, target=target)
        assert ratio >= target

    return judge


@pytest.fixture
def race(benchmark, tiny, note, verdict):
    """Time `ours` against `baseline`, and fail unless it is `target` times as fast.

    The two take turns, so that a machine whose speed drifts treats them alike. Gives both results.
    `warm_up` compiles, or loads what was compiled; the baseline's time is multiplied by `scale`.
    With `cpu`, the target must hold for CPU time as well as for the clock.
    """

    def run(ours, baseline, target, rounds=3, warm_up=None, scale=1, cpu=False):
        (warm_up or ours)()
        times, our_cpu, baseline_cpu, expected = [], [], [], []

        def counted(work, seconds):
            began = cpu_clock()
            result = work()
            seconds.append(cpu_clock() - began)
            return result

        def time_baseline():
            began = time.perf_counter()
            expected[:] = [counted(baseline, baseline_cpu)]
            times.append(time.perf_counter() - began)
            time.sleep(0 if tiny else 0.2)  # idle BLAS threads spin for a while

        actual = benchmark.pedantic(
            lambda: counted(ours, our_cpu), setup=time_baseline, rounds=1 if tiny else rounds
        )
        if cpu and not tiny:
            used, allowed = statistics.median(our_cpu), scale * statistics.median(baseline_cpu)
            note(cpu_seconds=used, baseline_cpu_seconds=allowed, cpu_ratio=allowed / used)
        verdict(scale * statistics.median(times), target)
        if cpu and not tiny:
            assert allowed / used >= target, "by CPU time"
        return actual, expected[0]

    return run


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(_NOTES, []):
        terminalreporter.write_line(line)
