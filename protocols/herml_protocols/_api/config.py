"""`--config`: an experiment as a TOML file, whose keys are the keywords of `run`."""

import inspect
import os
import tomllib
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import tomli_w

from .._evaluation.plain import plain
from .._formats.csv_files import read_text
from .._plugins.registry import Registry
from .._runtime.shapes import misfit
from ..hookspecs import HermlError
from .paths import with_paths_from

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
