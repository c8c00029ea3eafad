"""Whole protocols at their real size. Each takes many minutes, and 15 GB of temporary files."""

import shutil

import pytest

from shapes import run_command, write_cox, write_ytf


@pytest.mark.parametrize("protocol", ["cox", "ytf"])
def test_a_whole_protocol_fits_8_gb_and_tuning_adds_at_most_3_times(
    protocol, benchmark, tiny, note, tmp_path
):
    {"cox": write_cox, "ytf": write_ytf}[protocol](tmp_path, tiny)

    def run(method):
        flags = "--features", tmp_path / "features", "--memory", "8GB", "--method", method
        results, seconds, peak = run_command(tmp_path / "out", protocol, tmp_path, *flags)
        details = results["methods"][method]
        stages = {
            f"{stage} a fold": sum(f["seconds"][stage] for f in details["folds"])
            / len(details["folds"])
            for stage in ("training", "testing")
        }
        rate = results["results"][0]["mean"]
        figures = {
            **details["seconds"],
            **stages,
            "seconds": seconds,
            "GB": peak / 1e9,
            "rate": rate,
        }
        note(**{f"{method} {name}": value for name, value in figures.items()})
        assert peak < 8e9
        return seconds, details["seconds"]["set models"] + details["seconds"]["kernels"]

    fixed, computing = run("herml-sgm")
    tuned, loading = benchmark.pedantic(run, ("herml",))  # finds the first one's kernels cached
    shutil.rmtree(tmp_path)
    note(added=(added := (tuned - loading + computing - fixed) / fixed))
    assert tiny or added <= 3
