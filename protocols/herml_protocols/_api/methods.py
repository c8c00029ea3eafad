"""From `--method`, `--max-frames` and `--sweep` to the recipes that a run compares."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from .._plugins.recipes import ROLES, Recipe, parse_spec
from .._plugins.registry import Registry
from .._runtime.messages import inform, some_of
from ..hookspecs import HermlError, Option

_MAX_FRAMES = Option("max_frames", 0, "", at_least=1)
_MOST_VALUES = 100


def recipes_of(
    methods: Iterable[str], max_frames: int | None, sweep: str | None, registry: Registry
) -> list[Recipe]:
    everything = [method.name for method in registry.offers["method"].values() if method.in_all]
    specs = [n for spec in methods for n in (everything if spec.lower() == "all" else [spec])]
    if not specs:
        raise HermlError("Name at least one method.")
    most = 0 if max_frames is None else int(_MAX_FRAMES.parse(max_frames))
    recipes = [replace(registry.recipe(spec), max_frames=most) for spec in dict.fromkeys(specs)]
    if sweep is not None:
        recipes = _swept(recipes, *parse_sweep(sweep), registry)
    if twice := [name for name, count in Counter(r.name for r in recipes).items() if count > 1]:
        raise HermlError(f"Two methods are called {twice[0]!r}. Give each a label of its own.")
    return recipes


def parse_sweep(sweep: str) -> tuple[str, list[str]]:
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
