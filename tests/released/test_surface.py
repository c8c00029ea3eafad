"""Programs written against the release's names, arguments, flags and options keep working."""

import json
from dataclasses import field, make_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import pytest
import typer

import surface
from herml_plugin import learn_metric
from herml_protocols import load_sets

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_bytes())


@pytest.fixture(scope="module")
def today():
    return surface.describe()


def released(of_bob):
    return {key: facts for key, facts in RELEASED.items() if key.startswith(surface.BOB) == of_bob}


def test_nothing_released_is_gone_or_changed(today):
    assert surface.breaks(released(of_bob=False), today) == []


@pytest.mark.skipif(not find_spec("bob"), reason="Bob is not installed")
def test_nothing_of_the_bob_adapter_is_gone_or_changed(today):
    assert released(of_bob=True)
    assert surface.breaks(released(of_bob=True), today) == []


def test_returned_objects_keep_their_attributes(npz):
    loaded = load_sets(npz)
    assert len(loaded.sets) == len(loaded.labels) == len(loaded.keys) == 48
    learned = learn_metric(np.eye(3)[None], [[0, 1], [0, 2]], [True, False], [1.0, 3.0])
    assert {"duals", "grams", "n_sweeps", "converged"} <= set(dir(learned))


def breaks(describe, old, new):
    return surface.breaks(dict(describe("it", old)), dict(describe("it", new)))


def function(key, value):
    return {f"{key}()": surface.parameters(value)}


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda a, b=1, new=0, *, newer=0, c=2, **more: 0, None),
        (lambda a=None, b=1, *, c=2: 0, None),
        (lambda a, *, c=2: 0, "b is gone"),
        (lambda a, new=0, b=1, *, c=2: 0, "b has another position or kind"),
        (lambda a, *, b=1, c=2: 0, "b has another position or kind"),
        (lambda a, /, b=1, *, c=2: 0, "a is gone"),
        (lambda a, b=2, *, c=2: 0, "b defaults to 2, not 1"),
        (lambda a, b=1, *, c: 0, "c has lost its default"),
        (lambda a, b=1, *, c=2, new: 0, "new is new and required"),
    ],
)
def test_a_signature_may_only_grow(changed, fault):
    found = breaks(function, lambda a, b=1, *, c=2: 0, changed)
    assert found[:1] == ([f"it(): {fault}"] if fault else [])


def test_shared_keywords_may_only_grow():
    def taking(*names):
        shared = TypedDict("Shared", dict.fromkeys(names, int), total=False)

        def call(**options: Unpack[shared]): ...

        return call

    assert breaks(function, taking("jobs"), taking("device", "jobs")) == []
    assert breaks(function, taking("jobs"), taking("threads")) == ["it(): jobs is gone"]


def test_a_class_may_only_grow():
    def record(*fields, **methods):
        return make_dataclass("Record", fields, namespace=methods)

    old = record("a", take=lambda self, rows: 0)
    grown = record("a", ("b", int, field(default=0)), take=old.take, give=old.take)
    assert breaks(surface.describe_class, old, grown) == []
    assert breaks(surface.describe_class, old, record("b")) == [
        "it lacks a",
        "it lacks take",
        "it(): a is gone",
        "it(): b is new and required",
        "it.take() is gone",
    ]


def test_a_command_may_only_grow():
    def command(key, callback):
        app = typer.Typer(add_completion=False)
        app.command()(callback)
        return surface.describe_command(key, typer.main.get_command(app))

    def old(data: str, seed: int = 0): ...
    def grown(data: str, device: str = "cpu", seed: int = 0): ...
    def changed(data: str, seed: int = 1): ...

    assert breaks(command, old, grown) == []
    assert breaks(command, grown, changed) == [
        "it(): --device X is gone",
        "it(): --seed X defaults to 1, not 0",
    ]


def test_an_option_keeps_its_default_and_its_choices(today):
    changed = [fact.replace("=seen", "=all") for fact in today["protocol identification"]]
    changed.remove("people:unseen")
    assert surface.breaks(today, {**today, "protocol identification": changed}) == [
        "protocol identification lacks people=seen",
        "protocol identification lacks people:unseen",
    ]
