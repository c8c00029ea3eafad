"""A part need not inherit from its base class. One that does not still gets its defaults."""

from collections.abc import Collection
from difflib import get_close_matches
from inspect import get_annotations, isfunction
from typing import Any, TypeVar, cast

Base = TypeVar("Base")


class _WithDefaults:
    def __init__(self, part: object, base: type) -> None:
        self._part, self._base = part, base

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._part, name) or name in vars(self._base).get("__abstractmethods__", ()):
            return getattr(self._part, name)
        default = getattr(self._base, name)
        return default.__get__(self._part) if isfunction(default) else default


def with_defaults(part: Base, base: type) -> Base:
    """The part, with those members of `base` that it lacks."""
    return part if base in type(part).__mro__ else cast(Base, _WithDefaults(part, base))


def misspellings(part: object, base: type, options: Collection[str]) -> dict[str, str]:
    """The part's members that are nearly one of `base`'s which it lacks, each with that one."""
    members = {name for kind in base.__mro__ for name in (*vars(kind), *get_annotations(kind))}
    classes = (kind for kind in type(part).__mro__ if kind not in base.__mro__)
    own = {name for each in (part, *classes) for name in getattr(each, "__dict__", ())}
    lacking = [name for name in members - own if not name.startswith("_")]
    return {
        name: meant[0]
        for name in sorted(own - members - set(options))
        if not name.startswith("_") and (meant := get_close_matches(name, lacking, 1, 0.82))
    }
