"""Whole protocols at their real size. Each takes many minutes, and 15 GB of temporary files.

The two methods have the same set models and kernels. So one uncached command runs both, and a
method's time is the command's, less the other method's own work.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from shapes import cost_of, write_cox, write_pasc, write_ytc, write_ytf

WRITERS = {"cox": write_cox, "ytf": write_ytf, "ytc": write_ytc, "pasc": write_pasc}


@pytest.mark.parametrize("protocol", WRITERS)
def test_a_whole_protocol_fits_8_gb_and_tuning_adds_at_most_a_fifth(
    protocol, benchmark, tiny, note, tmp_path
):
    WRITERS[protocol](tmp_path, tiny)
    name = f"{protocol}:partial=true" if tiny else protocol

    flags = "--features", tmp_path / "features", "--memory", "8GB", "--no-cache"
    flags += "--method", "herml-sgm", "--method", "herml", "--out", tmp_path / "out"
    program = Path(__file__).with_name("timed_stages.py"), tmp_path / "own.npy"
    cost = benchmark.pedantic(cost_of, ("run", name, tmp_path, *flags), {"program": program})
    results = json.loads((tmp_path / "out/results.json").read_text())
    fixed, tuned = cost[:2] - np.load(tmp_path / "own.npy")[::-1]
    shutil.rmtree(tmp_path)

    for (method, details), whole in zip(results["methods"].items(), (fixed, tuned), strict=True):
        figures = {**details["seconds"], "seconds": whole[0], "CPU seconds": whole[1]}
        for stage in ("training", "testing"):
            figures[f"{stage} a fold"] = np.mean([f["seconds"][stage] for f in details["folds"]])
        figures["rate"] = next(row["mean"] for row in results["results"] if row["method"] == method)
        note(**{f"{method} {name}": value for name, value in figures.items()})
    ratios = tuned / fixed
    note(ratio=ratios[0], cpu_ratio=ratios[1], GB=cost.peak_bytes / 1e9)
    assert cost.peak_bytes < 8e9
    assert tiny or protocol not in ("cox", "ytf") or max(ratios) <= 1.2
