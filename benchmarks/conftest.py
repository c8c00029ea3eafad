"""Speed targets, each a ratio to a baseline timed in the same run."""

import statistics
import time

import pytest

_VERDICTS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--tiny", action="store_true", help="run at a tiny size, without targets")


@pytest.fixture
def tiny(request):
    return request.config.getoption("--tiny")


@pytest.fixture
def verdict(benchmark, tiny, request):
    """Fail unless what was benchmarked is `target` times as fast as the baseline."""

    def judge(baseline_took, target):
        if tiny or not benchmark.stats:
            return
        ours_took = benchmark.stats["median"]
        ratio = baseline_took / ours_took
        benchmark.extra_info.update(baseline_seconds=baseline_took, ratio=ratio, target=target)
        request.config.stash.setdefault(_VERDICTS, []).append(
            f"{request.node.name}: {ours_took:.3g} s against {baseline_took:.3g} s, "
            f"{ratio:.2f} times as fast (target {target})"
        )
        assert ratio >= target

    return judge


@pytest.fixture
def race(benchmark, tiny, verdict):
    """Time `ours` against `baseline`, and fail unless it is `target` times as fast.

    The two take turns, so that a machine whose speed drifts treats them alike. Gives both results.
    """

    def run(ours, baseline, target, rounds=3):
        ours()  # compiles, or loads what was compiled
        times, expected = [], []

        def time_baseline():
            began = time.perf_counter()
            expected[:] = [baseline()]
            times.append(time.perf_counter() - began)
            time.sleep(0 if tiny else 0.2)  # idle BLAS threads spin for a while

        actual = benchmark.pedantic(ours, setup=time_baseline, rounds=1 if tiny else rounds)
        verdict(statistics.median(times or [0]), target)
        return actual, expected[0]

    return run


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(_VERDICTS, []):
        terminalreporter.write_line(line)
