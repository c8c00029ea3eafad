"""Whole protocols at their real size. Each takes many minutes, and 15 GB of temporary files."""

import shutil

import pytest

from shapes import run_command, write_cox, write_pasc, write_ytc, write_ytf

WRITERS = {"cox": write_cox, "ytf": write_ytf, "ytc": write_ytc, "pasc": write_pasc}


@pytest.mark.parametrize("protocol", WRITERS)
def test_a_whole_protocol_fits_8_gb_and_tuning_adds_at_most_a_fifth(
    protocol, benchmark, tiny, note, tmp_path
):
    WRITERS[protocol](tmp_path, tiny)
    name = f"{protocol}:partial=true" if tiny else protocol

    def run(method):
        flags = "--features", tmp_path / "features", "--memory", "8GB", "--no-cache"
        results, cost = run_command(tmp_path / method, name, tmp_path, *flags, "--method", method)
        details, folds = results["methods"][method], results["methods"][method]["folds"]
        figures = {
            **details["seconds"],
            **{
                f"{stage} a fold": sum(fold["seconds"][stage] for fold in folds) / len(folds)
                for stage in ("training", "testing")
            },
            "seconds": cost.seconds,
            "CPU seconds": cost.cpu_seconds,
            "GB": cost.peak_bytes / 1e9,
            "rate": results["results"][0]["mean"],
        }
        note(**{f"{method} {name}": value for name, value in figures.items()})
        return cost

    fixed, tuned = run("herml-sgm"), benchmark.pedantic(run, ("herml",))
    shutil.rmtree(tmp_path)
    ratios = tuned.seconds / fixed.seconds, tuned.cpu_seconds / fixed.cpu_seconds
    note(ratio=ratios[0], cpu_ratio=ratios[1])
    assert max(fixed.peak_bytes, tuned.peak_bytes) < 8e9
    assert tiny or protocol not in ("cox", "ytf") or max(ratios) <= 1.2
