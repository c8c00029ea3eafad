"""The default cores and memory are those that this process may use."""

import subprocess
import sys

import pytest

from herml_protocols._runtime import memory as limits
from herml_protocols.hookspecs import HermlError, LocalContext, require_memory


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "5000000"}),
        ("0::/job/step", {"job/memory.max": "5000000", "job/step/memory.max": "max"}),
        ("4:memory:/job\n1:cpu:/", {"memory/job/memory.limit_in_bytes": "5000000"}),
        ("4:memory:/docker/id", {"memory/memory.limit_in_bytes": "5000000"}),
    ],
)
def test_a_control_groups_memory(membership, files, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert LocalContext().memory_limit == 5_000_000
    with pytest.raises(HermlError, match=r"can map 3\.75 MB"):
        require_memory(LocalContext(), 4e6, "It", "Use less", spooled=True)


@pytest.mark.parametrize(("name", "megabytes"), [("MEM_PER_NODE", 100), ("MEM_PER_CPU", 300)])
def test_slurms_allocation(name, megabytes, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    for key, value in {name: "100", "CPUS_ON_NODE": "3", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{key}", value)
    assert (LocalContext().jobs, LocalContext().memory_limit) == (1, megabytes * 2**20)
    assert LocalContext(jobs=2, memory_limit=10**9).memory_limit == 10**9


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces it")
def test_ulimit():
    code = "from herml_protocols.hookspecs import LocalContext as C; print(C().memory_limit)"
    shell = 'ulimit -v 1500000; OPENBLAS_NUM_THREADS=1 "$0" -c "$1"'
    assert int(subprocess.check_output(["sh", "-c", shell, sys.executable, code])) == 1500000 * 1024
