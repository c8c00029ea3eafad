"""Against the first release, which runs from a checkout of its own."""

import itertools

import numpy as np
import pytest

from herml_plugin import HERML
from shapes import python, short_sets

# Gives the fit's own seconds, by the clock and of the CPU, once a small one has compiled its code.
FIT = """import sys, time, warnings
import numpy as np
from herml_plugin import HERML
warnings.simplefilter("ignore")
sets, labels = np.load(sys.argv[1]).values()
HERML().fit(sets[:80], labels[:80])
clock, cpu = time.perf_counter(), time.process_time()
HERML().fit(sets, labels)
print(time.perf_counter() - clock, time.process_time() - cpu)"""


@pytest.mark.quick
def test_fitting_1000_short_sets(benchmark, tiny):
    sets, labels = short_sets(40 if tiny else 1000)
    HERML().fit(sets[:80], labels[:80])
    model = benchmark.pedantic(HERML().fit, (sets, labels), rounds=1 if tiny else 3)
    assert np.array_equal(model.predict(sets[:20]), labels[:20])


def test_fitting_1000_short_sets_is_8_times_as_fast(
    released_checkout, benchmark, tiny, note, tmp_path
):
    if tiny:
        pytest.skip("the release must compile its kernels, which has no tiny size")
    np.savez(tmp_path / "sets.npz", *short_sets(1000))

    def fit(checkout):
        return np.array(python(checkout, tmp_path, "-c", FIT, "sets.npz").split(), float)

    ours, released = benchmark.pedantic(fit, (None,)), fit(released_checkout)
    ours = (ours + fit(None)) / 2  # from before and after, as the machine's speed drifts
    ratios = released / ours
    note(seconds=ours[0], released_seconds=released[0], ratio=ratios[0], cpu_ratio=ratios[1])
    assert ratios.min() >= 8


@pytest.mark.xfail(raises=AssertionError, reason="not reached; see docs/measurements.md")
def test_the_first_demo_takes_half_the_time(released_checkout, race, tiny, tmp_path):
    if tiny:
        pytest.skip("compiling has no tiny size")
    folders = (tmp_path / str(number) for number in itertools.count())

    def demo(checkout):
        out, compiled = next(folders), str(next(folders))
        command = "-m", "herml_protocols", "demo", "--out", out
        python(checkout, tmp_path, *command, NUMBA_CACHE_DIR=compiled)
        return out / "report.html"

    def warm_up():  # installing compiles Python's own files
        return demo(None), demo(released_checkout)

    pages = race(lambda: demo(None), lambda: demo(released_checkout), 2, warm_up=warm_up, cpu=True)
    assert all(page.exists() for page in pages)
