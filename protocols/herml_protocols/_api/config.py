"""`RunConfig`: a run's settings, from flags, keywords or TOML, and the methods that they name."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import msgspec
import tomli_w

from .._datasets.own import without_options
from .._evaluation.results import plain
from .._formats.tables import read_text
from .._plugins.builtin import MATLAB_OPTIONS
from .._plugins.host import Options
from .._plugins.recipes import ROLES, Recipe, parse_part, parse_spec
from .._plugins.registry import Registry
from .._runtime.messages import inform, some_of
from ..hookspecs import HermlError, Option

_AS_FLAGS = {"method": "methods", "plugin": "plugins"}
_OF_ONE_MACHINE = ("out", "cache", "jobs", "memory", "scheduler")
_VARIABLES = re.compile(r"[\w+ ]*")
_MAX_FRAMES = Option("max_frames", 0, "", at_least=1)
_MOST_VALUES = 100

# The words are those of the message for a value of another type.
Text = Annotated[str | None, "text in quotes"]
Texts = Annotated[tuple[str, ...], "text in quotes, or a list of such"]
Whole = Annotated[int | None, "a whole number"]
Switch = Annotated[bool | None, "true or false"]


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Each field with words in its type is a flag, a keyword of `run`, and a key of a TOML file."""

    protocol: Annotated[str, "text in quotes"]
    data: Annotated[str, "text in quotes"]
    methods: Texts = ("herml",)
    train: Text = None
    splits: Text = None
    folds: Whole = None
    seed: Annotated[int, "a whole number"] = 0
    max_frames: Whole = None
    sweep: Text = None
    by: Text = None
    ranks: Annotated[str | tuple[int, ...] | None, "a list of whole numbers"] = None
    timing: Switch = None
    scores: Switch = None
    features: Text = None
    detector: Text = None
    encoder: Text = None
    size: Text = None
    equalize: Switch = None
    normalize: Switch = None
    plugins: Texts = ()
    device: Text = None
    out: Text = None
    cache: Annotated[str | bool | None, "a folder in quotes, or false"] = None
    jobs: Whole = None
    memory: Annotated[str | int | None, 'a size such as "8GB"'] = None
    scheduler: Text = None
    plugin_objects: tuple[object, ...] = ()
    progress: bool = False

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "RunConfig":
        """From the keywords of `run`. The file that `config` names gives those that are None."""
        given = {key: value for key, value in keywords.items() if value is not None}
        file = given.pop("config", None)
        given = _from_python(given)
        stored = {} if file is None else _from_toml(Path(file))
        if not {"protocol", "data"} <= {*given, *stored}:
            raise HermlError("Give a PROTOCOL and its DATA, or a --config file that has them.")
        config = cls(**stored | given)
        if file is None:
            return config
        return _with_paths_from(Path(file).parent, config, stored.keys() - given.keys())

    def host_options(self) -> Options:
        shared = {key: getattr(self, key, None) for key in Options.__annotations__}
        shared["plugins"] = (*self.plugins, *self.plugin_objects)
        return cast(Options, {key: value for key, value in shared.items() if value is not None})

    def as_toml(self, registry: Registry) -> str:
        """What repeats the run from any folder."""
        keys = [key for key in _SETTINGS if key not in _OF_ONE_MACHINE]
        absolute = msgspec.structs.asdict(_with_paths_from(Path.cwd(), self, keys, registry))
        heading = "# Repeat this run with: herml run --config THIS_FILE --out DIR\n"
        if self.plugin_objects:
            heading += "# It also needs the plugins that were given as Python objects.\n"
        given = {key: absolute[key] for key in keys if absolute[key] not in (None, ())}
        return heading + tomli_w.dumps(given)

    def recipes(self, registry: Registry) -> list[Recipe]:
        """The methods to compare, one for each value of a sweep."""
        everything = [each.name for each in registry.offers["method"].values() if each.in_all]
        specs = [n for s in self.methods for n in (everything if s.lower() == "all" else [s])]
        if not specs:
            raise HermlError("Name at least one method.")
        most = 0 if self.max_frames is None else int(_MAX_FRAMES.parse(self.max_frames))
        recipes = [replace(registry.recipe(spec), max_frames=most) for spec in dict.fromkeys(specs)]
        if self.sweep is not None:
            recipes = _swept(recipes, *_parse_sweep(self.sweep), registry)
        if twice := [name for name, count in Counter(r.name for r in recipes).items() if count > 1]:
            raise HermlError(f"Two methods are called {twice[0]!r}. Give each a label of its own.")
        return recipes


_SETTINGS = {
    k: kind for k, kind in RunConfig.__annotations__.items() if hasattr(kind, "__metadata__")
}


def _decoded(key: str, value: Any, called: str, strict: bool) -> Any:
    kind, words = get_args(_SETTINGS[key])
    is_lone = _SETTINGS[key] == Texts and isinstance(value, str)
    with suppress(msgspec.ValidationError):
        if not (key == "cache" and value is True):
            return msgspec.convert([value] if is_lone else value, kind, strict=strict)
    raise HermlError(f"{called} must be {words}, not {value!r}.")


def _from_python(keywords: dict[str, Any]) -> dict[str, Any]:
    """Callers may also give paths, NumPy's numbers, any iterable, and plugins as objects."""
    of_python = {"progress": keywords.pop("progress", False)}
    if unknown := sorted(keywords.keys() - _SETTINGS.keys()):
        raise TypeError(f"Unexpected keyword argument {unknown[0]!r}.")
    for key, value in keywords.items():
        if isinstance(value, Iterable) and not isinstance(value, str):
            keywords[key] = list(value)
    if isinstance(size := keywords.get("size"), list):
        keywords["size"] = "x".join(map(str, size))
    if isinstance(plugins := keywords.get("plugins"), list):
        keywords["plugins"] = files = [p for p in plugins if isinstance(p, str | os.PathLike)]
        of_python["plugin_objects"] = tuple(each for each in plugins if each not in files)
    return of_python | {k: _decoded(k, plain(v), k, strict=False) for k, v in keywords.items()}


def _from_toml(path: Path) -> dict[str, Any]:
    try:
        stored = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HermlError(f"{path} is not TOML: {error}.") from None
    settings: dict[str, Any] = {}
    for written, value in stored.items():
        key = written.lower().lstrip("-").replace("-", "_")
        if (key := _AS_FLAGS.get(key, key)) not in _SETTINGS:
            meant = get_close_matches(key, _SETTINGS, 1)
            hint = f"Is {meant[0]} meant?" if meant else f"The keys are {', '.join(_SETTINGS)}."
            raise HermlError(f"{path} has the unknown key {written!r}. {hint}")
        if key in settings:
            raise HermlError(f"{path} sets {key} twice.")
        settings[key] = _decoded(key, value, f"In {path}, {written}", strict=True)
    return settings


def _parse_sweep(sweep: str) -> tuple[str, list[str]]:
    key, _, listed = sweep.strip().lstrip("-").partition("=")
    values = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    if not key.strip() or not 0 < len(values) <= _MOST_VALUES or "=" in listed or "," in key:
        raise HermlError(
            f"--sweep takes one KEY=a,b,c with up to {_MOST_VALUES} values, not {sweep[:80]!r}."
        )
    return next(iter(parse_spec(f":{key}=")[1])), values


def _swept(recipes: list[Recipe], key: str, values: list[str], registry: Registry) -> list[Recipe]:
    """Value by value, so that methods still share the work that the value changes."""
    if key == "max_frames" and recipes[0].max_frames:
        raise HermlError("Give --max-frames, or sweep over it, and not both.")
    idle = [each for each in recipes if key != "max_frames" and not _takes(each, key)]
    if len(idle) == len(recipes):
        raise HermlError(f"--sweep {key}: none of the methods has that option. See `herml list`.")
    if idle:
        inform(f"Without an option {key}, these run once: {some_of(each.name for each in idle)}.")

    def at(value: str, recipe: Recipe) -> Recipe:
        name = f"{recipe.name} ({key}={value})"
        spec = f"{recipe.spec}{',' if ':' in recipe.spec else ':'}{key}={value}"
        point = {"method": recipe.name, "key": key, "value": value}
        if key == "max_frames":
            return replace(recipe, name=name, sweep=point, max_frames=int(_MAX_FRAMES.parse(value)))
        name = spec if recipe.name == recipe.spec else name
        return replace(registry.recipe(spec), name=name, sweep=point, max_frames=recipe.max_frames)

    return [at(value, each) for value in values for each in recipes if each not in idle] + idle


def _takes(recipe: Recipe, key: str) -> bool:
    role, _, name = key.rpartition(".")
    choices = [choice for each, choice in recipe.choices().items() if role in ("", each)]
    options = [option.name.lower() for choice in choices for option in choice.part.options]
    return key in ROLES or name.lower() in options


def _with_paths_from(
    folder: Path, config: RunConfig, keys: Collection[str], registry: Registry | None = None
) -> RunConfig:
    """Each relative path in the settings `keys`, even within an option, starts at `folder`."""

    def move(names: Iterable[str], place: Callable[[str], str]) -> None:
        nonlocal config
        for key in (name for name in names if name in keys):
            if isinstance(value := getattr(config, key), str | tuple):
                moved = place(value) if isinstance(value, str) else tuple(map(place, value))
                config = msgspec.structs.replace(config, **{key: moved})

    move(("splits", "features", "out", "cache", "plugins"), partial(_at, folder))
    move(("data", "train"), partial(_data_at, folder))
    # The plugins say which options exist, and which of them are paths.
    registry = registry or Registry.load(config.host_options()["plugins"])
    for kind in ("protocol", "detector", "encoder"):
        move([kind], partial(_part_at, folder, registry, kind))
    move(["methods"], partial(_method_at, folder, registry))
    move(["sweep"], partial(_sweep_at, folder, registry, config.methods))
    return config


def _at(folder: Path, path: str) -> str:
    return str(folder / os.path.expanduser(path))  # noqa: PTH111  (`Path`'s raises on `~name`)


def _data_at(folder: Path, data: str) -> str:
    whole = _at(folder, data)
    file, options = without_options(Path(whole))
    return _spec_at(folder, str(file), parse_spec(options)[1], MATLAB_OPTIONS) or whole


def _part_at(folder: Path, registry: Registry, kind: str, spec: str) -> str:
    name, given = parse_part(kind, spec)
    options = registry.find(kind, name).options if given else ()
    if name == "onnx" and spec.partition(":")[0] != name:  # this form allows commas in the path
        name = _at(folder, given.pop("model"))
        spec = _spec(name, given)
    return _spec_at(folder, name, given, options) or spec


def _method_at(folder: Path, registry: Registry, spec: str) -> str:
    return _spec_at(folder, *parse_spec(spec), _options_of(spec, registry)) or spec


def _sweep_at(folder: Path, registry: Registry, methods: Iterable[str], sweep: str) -> str:
    key, values = _parse_sweep(sweep)
    options = [option for spec in methods for option in _options_of(spec, registry)]
    moved = [_value_at(folder, key, value, options) for value in values]
    return sweep if moved == values else f"{key}={','.join(moved)}"


def _options_of(method: str, registry: Registry) -> list[Option]:
    choices = {} if method.lower() == "all" else registry.recipe(method).choices()
    return [option for choice in choices.values() for option in choice.part.options]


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
