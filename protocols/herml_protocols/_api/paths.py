"""The paths in a run's settings, whether they stand alone or within `NAME:key=value,...`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from .._datasets.own import without_options
from .._plugins.builtin import MATLAB_OPTIONS
from .._plugins.registry import Registry
from .._plugins.specs import parse_part, parse_spec
from ..hookspecs import Option
from .methods import parse_sweep

_VARIABLES = re.compile(r"[\w+ ]*")


def with_paths_from(
    folder: Path,
    settings: Mapping[str, Any],
    others: Mapping[str, Any],
    registry: Registry | None = None,
) -> dict[str, Any]:
    """The keywords of `run`, with each relative path starting at `folder`.

    `others` are the rest of the run's keywords. Its plugins and methods say which options exist.
    """
    placed = dict(settings)

    def update(keys: Iterable[str], place: Callable[[str], str]) -> None:
        def placing(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(placing, value))
            return place(str(value)) if isinstance(value, str | os.PathLike) else value

        placed.update({key: placing(placed[key]) for key in keys if key in placed})

    @cache
    def offers() -> Registry:
        return registry or Registry.load({**placed, **others}.get("plugins") or ())

    def options_of_method(spec: str) -> list[Option]:
        choices = {} if spec.lower() == "all" else offers().recipe(spec).choices()
        return [option for choice in choices.values() for option in choice.part.options]

    def place_data(text: str) -> str:
        file, options = without_options(Path(_at(folder, text)))
        return _spec_at(folder, str(file), parse_spec(options)[1], MATLAB_OPTIONS) or _at(
            folder, text
        )

    def place_part(kind: str, spec: str) -> str:
        name, given = parse_part(kind, spec)
        options = offers().find(kind, name).options if given else ()
        if name == "onnx" and spec.partition(":")[0] != name:  # this form allows commas in the path
            name = _at(folder, given.pop("model"))
            spec = _spec(name, given)
        return _spec_at(folder, name, given, options) or spec

    def place_method(spec: str) -> str:
        return _spec_at(folder, *parse_spec(spec), options_of_method(spec)) or spec

    def place_sweep(sweep: str) -> str:
        (key, values), methods = parse_sweep(sweep), {**placed, **others}.get("methods", "herml")
        specs = [methods] if isinstance(methods, str) else methods
        options = [option for spec in specs for option in options_of_method(spec)]
        moved = [_value_at(folder, key, value, options) for value in values]
        return sweep if moved == values else f"{key}={','.join(moved)}"

    update(("splits", "features", "out", "cache", "plugins"), partial(_at, folder))
    update(("data", "train"), place_data)
    for kind in ("protocol", "detector", "encoder"):
        update([kind], partial(place_part, kind))
    update(["methods"], place_method)
    update(["sweep"], place_sweep)
    return placed


def _at(folder: Path, path: str) -> str:
    return str(folder / Path(path).expanduser())


def _spec(name: str, given: Mapping[str, str]) -> str:
    return name + ":" * bool(given) + ",".join(f"{key}={value}" for key, value in given.items())


def _spec_at(
    folder: Path, name: str, given: Mapping[str, str], options: Sequence[Option]
) -> str | None:
    """None if no value changes, so that the spec, which may name a result, stays as written."""
    moved = {key: _value_at(folder, key, value, options) for key, value in given.items()}
    return None if moved == given else _spec(name, moved)


def _value_at(folder: Path, key: str, value: str, options: Sequence[Option]) -> str:
    name = key.rpartition(".")[2].lower()
    named = (each for each in options if each.name.lower().replace("-", "_") == name)
    is_path = value and any(_is_path(option, value, folder) for option in named)
    return _at(folder, value) if is_path else value


def _is_path(option: Option, value: str, folder: Path) -> bool:
    if option.is_path or option.choices or not isinstance(option.default, str):
        return option.is_path
    is_word = bool(_VARIABLES.fullmatch(value))
    if option in MATLAB_OPTIONS:  # `labels` names variables, or else a file
        return option.name == "labels" and (not is_word or os.path.isfile(folder / value))  # noqa: PTH113
    # A plugin need not declare its paths. Unlike `Path.exists`, this takes any text.
    return not is_word and os.path.exists(folder / value)  # noqa: PTH110
