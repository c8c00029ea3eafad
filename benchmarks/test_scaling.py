"""How time and memory grow, and how soon the command starts."""

import subprocess
import sys

import pytest

from shapes import Faces, run_command


@pytest.mark.parametrize(
    ("small", "large"),
    [
        pytest.param((160, 2), (1600, 2), id="frames"),
        pytest.param((160, 2), (160, 20), id="probes"),
    ],
)
def test_10_times_the_work_takes_at_most_12_times_as_long_within_1_gb(
    small, large, benchmark, tiny, note, tmp_path
):
    def write(name, frames, probes):
        """47 people with 3 gallery sets each, as in YTC."""
        keys = {f"{p}/{k}": p for p in range(4 if tiny else 47) for k in range(3 + probes)}
        Faces(frames // 16 if tiny else frames, 20 if tiny else 400).write(tmp_path / name, keys)
        return tmp_path / name

    def run(data):
        flags = "--folds", 1, "--memory", "1GB", "--no-cache"
        results, cost = run_command(tmp_path / "out", "identification:gallery=3", data, *flags)
        details = results["methods"]["herml"]
        stages = *details["seconds"].values(), *details["folds"][0]["seconds"].values()
        return sum(stages), cost.peak_bytes

    few, many = write("small", *small), write("large", *large)
    if not tiny:
        run(few)  # compiles
    (before, _), (after, peak) = run(few), benchmark.pedantic(run, (many,))
    note(before=before, after=after, growth=after / before, GB=peak / 1e9)
    assert tiny or (after <= 12 * before and peak <= 1e9)


@pytest.mark.quick
@pytest.mark.parametrize("command", ["--help", "list"])
def test_the_command_starts_within_3_imports_of_numpy(command, race):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout

    printed, _ = race(
        lambda: python("-m", "herml_protocols", command),
        lambda: python("-c", "import numpy"),
        target=1 / 3,
        rounds=9,
    )
    assert b"herml" in printed
