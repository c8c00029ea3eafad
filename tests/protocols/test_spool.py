import mmap
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from herml_protocols import HermlError, run
from herml_protocols._runtime import memory as spooling
from herml_protocols._runtime.store import load_state, save_state
from herml_protocols.hookspecs import LocalContext, Spool
from synthetic import people_sets, write_npz


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, memoryview) and isinstance(array.obj, mmap.mmap)


@pytest.mark.parametrize("limit", [200, 10**9])
def test_arrays_of_any_kind_come_back_whole_and_aligned(limit):
    arrays = [np.arange(3, dtype="u1"), np.eye(4)[::2].T, np.empty((0, 2)), np.ones((2, 3), ">f4")]
    spool = Spool(LocalContext(memory_limit=limit))
    for array in arrays:
        spool.append(array)
    kept = spool.arrays()
    spooling.release_mapped_pages()
    for ours, theirs in zip(kept, arrays, strict=True):
        assert_array_equal(ours, theirs, strict=True)
        assert (ours.flags.aligned, is_mapped(ours)) == (True, limit == 200)


def test_arrays_that_threads_pack_keep_their_order():
    arrays = [np.full((length, 2**18), float(length)) for length in (3, 0, 9, 1, 5)]
    spool = Spool(LocalContext(jobs=3, memory_limit=10**10))
    for array in arrays:
        spool.append(array)
    for ours, theirs in zip(spool.ragged(), arrays, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("order", "CF")
def test_a_large_cached_array_is_mapped(order, tmp_path):
    array = np.asarray(np.arange(3e6).reshape(1000, -1), order=order)
    save_state(tmp_path / "entry", {"array": array})
    loaded = load_state(tmp_path / "entry", LocalContext(memory_limit=10**8))["array"]
    assert_array_equal(loaded, array)
    assert is_mapped(loaded)


def test_a_run_whose_set_models_exceed_the_limit_gives_the_same_scores(tmp_path):
    data = write_npz(tmp_path / "s.npz", *people_sets(sets=6, frames=(50, 60), dimension=60))
    for name, memory in (("roomy", None), ("tight", "1MB")):
        run("identification", data, folds=2, out=tmp_path / name, memory=memory)
    roomy, tight = (sorted(tmp_path.glob(f"{name}/scores/*/*")) for name in ("roomy", "tight"))
    assert len(roomy) == 2
    assert [path.read_text() for path in roomy] == [path.read_text() for path in tight]


def test_folds_that_would_not_fit_together_run_in_turn():
    running, most = [], []

    def fold(number):
        running.append(number)
        sum(range(10**6))
        most.append(len(running))
        running.remove(number)
        return number

    assert LocalContext(jobs=4, memory_limit=10**9).map_within_memory(fold, range(4), 5e8) == [
        0,
        1,
        2,
        3,
    ]
    assert max(most) == 1


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(HermlError, match=r"gone: .*Set TMPDIR"):
        Spool(LocalContext(memory_limit=1)).append(np.ones(9))
