"""Speed targets, each a ratio to a baseline timed in the same run."""

import statistics
import time

import pytest

_NOTES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run at a tiny size, without targets")


@pytest.fixture
def tiny(request, benchmark):
    benchmark.extra_info["tiny"] = request.config.getoption("--tiny")
    return benchmark.extra_info["tiny"]


@pytest.fixture
def note(benchmark, request):
    """Save figures with the benchmark's results, and print them at the end."""

    def add(**figures):
        benchmark.extra_info.update(figures)
        shown = ", ".join(f"{name} {value:.3g}" for name, value in figures.items())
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
def race(benchmark, tiny, verdict):
    """Time `ours` against `baseline`, and fail unless it is `target` times as fast.

    The two take turns, so that a machine whose speed drifts treats them alike. Gives both results.
    `warm_up` compiles, or loads what was compiled; the baseline's time is multiplied by `scale`.
    """

    def run(ours, baseline, target, rounds=3, warm_up=None, scale=1):
        (warm_up or ours)()
        times, expected = [], []

        def time_baseline():
            began = time.perf_counter()
            expected[:] = [baseline()]
            times.append(time.perf_counter() - began)
            time.sleep(0 if tiny else 0.2)  # idle BLAS threads spin for a while

        actual = benchmark.pedantic(ours, setup=time_baseline, rounds=1 if tiny else rounds)
        verdict(scale * statistics.median(times or [0]), target)
        return actual, expected[0]

    return run


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(_NOTES, []):
        terminalreporter.write_line(line)
