"""The types that plugins build on."""

import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from herml_protocols.hookspecs import HermlError, LocalContext, SetModels, Supervision


@pytest.mark.parametrize("jobs", [1, 2, 5])
def test_nested_maps_keep_their_order(jobs):
    ctx = LocalContext(jobs=jobs)
    table = ctx.map(lambda row: ctx.map(lambda column: (row, column), range(7)), range(5))
    assert table == [[(row, column) for column in range(7)] for row in range(5)]


def test_an_inner_map_uses_every_core_and_no_more():
    ctx, together, threads = LocalContext(jobs=3), threading.Barrier(3, timeout=30), set()

    def meet(item):
        threads.add(threading.get_ident())
        together.wait()

    ctx.map(lambda _: ctx.map(meet, range(9)), [0])
    assert len(threads) == 3


def test_a_failure_is_raised_and_stops_the_work_beside_it():
    ctx, done, started = LocalContext(jobs=2), [], threading.Event()

    def work(item):
        if item == "fail":
            started.wait(30)
            raise HermlError("bad")
        ctx.map(lambda step: (started.set(), time.sleep(0.01), done.append(step)), range(3000))

    with pytest.raises(HermlError, match="bad"):
        ctx.map(work, ["long", "fail"])
    assert 0 < len(done) < 3000


def test_set_models_slice_join_and_restore_ragged_fields():
    items = [np.full((length, 2), length) for length in (3, 1, 2)]
    models = SetModels({"rows": items, "count": np.array([3, 1, 2])})
    joined = SetModels.join([models[[2, 0]], models[np.array([False, True, False])], models[:1]])
    restored = SetModels.restore(joined[1:].state())
    assert restored.field("count").tolist() == [3, 1, 3]
    assert [item[:, 0].tolist() for item in restored.field("rows")] == [[3] * 3, [1], [3] * 3]
    assert len(models[[1]].state()["rows"]["values"]) == 1  # no other set is stored with it
    with pytest.raises(HermlError, match="one entry a set"):
        SetModels({"a": np.ones(2), "b": np.ones(3)})


def test_kept_kernels_serve_every_slice_and_others_are_computed(ctx):
    calls = []

    def linear(rows, columns, names, ctx):
        calls.append((len(rows), len(columns)))
        return np.outer(rows.field("x"), columns.field("x"))[None]

    linear.fields = {"linear": ["x"]}
    models = SetModels({"x": np.arange(1.0, 6)}, linear).with_kernels(np.array([1, 3]), ctx)
    assert_array_equal(models[::-1][:2].kernels(models[[3, 1]], ctx), [[[20, 10], [16, 8]]])
    assert calls == [(2, 2), (3, 2)]
    assert_array_equal(models[:1].kernels(models[3:], ctx), [[[4, 5]]])


def test_pairs_link_sets_into_people_and_stay_within_a_side():
    supervision = Supervision.from_pairs(5, [[0, 1], [1, 3], [3, 4], [2, 4]], [1, 1, 0, 0])
    assert supervision.people.tolist() == [0, 0, 1, 0, 2]
    side = supervision.take(np.array([4, 3, 1]))
    assert (side.pairs.tolist(), side.same.tolist()) == ([[2, 1], [1, 0]], [True, False])


@pytest.mark.parametrize("seed", range(10))
def test_inner_folds_hold_out_whole_people_or_leave_everyone_in(seed):
    random = np.random.default_rng(seed)
    labels = random.permutation(np.repeat(np.arange(9), [1, 1, 2, 3, 3, 3, 4, 5, 9]))
    supervision = Supervision.from_labels(labels)
    by_person = supervision.folds_by_person(seed)
    assert sorted(np.concatenate(by_person)) == list(range(len(labels)))
    assert [len(set(labels[held])) for held in by_person] == [3, 3, 3]
    by_set = supervision.folds_by_set(seed)
    assert [len(set(np.delete(labels, held))) for held in by_set] == [9, 9, 9]
