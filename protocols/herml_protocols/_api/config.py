"""`--config`: an experiment as a TOML file, and the paths within it."""

import inspect
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import tomli_w

from .._datasets.own import without_options
from .._evaluation.plain import plain
from .._formats.tables import read_text
from .._plugins.builtin import MATLAB_OPTIONS
from .._plugins.recipes import parse_part, parse_spec
from .._plugins.registry import Registry
from .._runtime.shapes import misfit
from ..hookspecs import HermlError, Option
from .methods import parse_sweep

_VARIABLES = re.compile(r"[\w+ ]*")

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TEXT, _WHOLE, _FLAG = ("text in quotes", str), ("a whole number", int), ("true or false", bool)
_TEXTS = ("text in quotes, or a list of such", (str, [str]))
_KINDS: dict[str, tuple[str, Any]] = {
    **dict.fromkeys(("protocol", "data", "train", "splits", "features", "out", "by"), _TEXT),
    **dict.fromkeys(("detector", "encoder", "size", "sweep", "device", "scheduler"), _TEXT),
    **dict.fromkeys(("folds", "seed", "max_frames", "jobs"), _WHOLE),
    **dict.fromkeys(("equalize", "normalize", "scores", "timing"), _FLAG),
    **dict.fromkeys(("methods", "plugins"), _TEXTS),
    "ranks": ("a list of whole numbers", (str, [int])),
    "memory": ('a size such as "8GB"', (str, int)),
    "cache": ("a folder in quotes, or false", (str, bool)),
}
_AS_FLAGS = {"method": "methods", "plugin": "plugins"}
_OF_ONE_MACHINE = ("out", "cache", "jobs", "memory", "scheduler")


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


def configurable(run: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets the file that the keyword `config` names give each argument that the call does not."""
    positional = [p.name for p in inspect.signature(run).parameters.values()]

    @wraps(run)
    def configured(*arguments: Any, **keywords: Any) -> Result:
        if (path := keywords.get("config")) is not None:
            given = dict(zip(positional, arguments, strict=False)) | keywords
            keywords = read_config(Path(path), given) | keywords
        return run(*arguments, **keywords)

    return configured


def read_config(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The file's settings, less those that are `given` already. Paths start at its folder."""
    try:
        stored = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HermlError(f"{path} is not TOML: {error}.") from None
    settings: dict[str, Any] = {}
    for written, value in stored.items():
        key = written.lower().lstrip("-").replace("-", "_")
        if (key := _AS_FLAGS.get(key, key)) not in _KINDS:
            meant = get_close_matches(key, _KINDS, 1)
            hint = f"Is {meant[0]} meant?" if meant else f"The keys are {', '.join(_KINDS)}."
            raise HermlError(f"{path} has the unknown key {written!r}. {hint}")
        if key in settings:
            raise HermlError(f"{path} sets {key} twice.")
        words, shape = _KINDS[key]
        if (
            misfit(value, shape)
            or (value is True and shape is not bool)
            or (value is False and shape is int)
        ):
            raise HermlError(f"In {path}, {written} must be {words}, not {value!r}.")
        settings[key] = value
    settings = {key: value for key, value in settings.items() if key not in given}
    return with_paths_from(path.parent, settings, given)


def as_toml(settings: Mapping[str, Any], registry: Registry) -> str:
    """What repeats a run from any folder."""
    plugins = settings.get("plugins") or []
    plugins = [plugins] if isinstance(plugins, str | os.PathLike) else list(plugins)
    files = [each for each in plugins if isinstance(each, str | os.PathLike)]
    given = {**settings, "plugins": files or None}
    if isinstance(size := given.get("size"), tuple):
        given["size"] = "x".join(map(str, size))
    wanted = (key for key in _KINDS if given.get(key) is not None and key not in _OF_ONE_MACHINE)
    kept = with_paths_from(Path.cwd(), {key: given[key] for key in wanted}, {}, registry)
    heading = "# Repeat this run with: herml run --config THIS_FILE --out DIR\n"
    if files != plugins:
        heading += "# It also needs the plugins that were given as Python objects.\n"
    return heading + tomli_w.dumps(plain(kept))
