"""Finds the plugins, and turns `name:key=value,...` into parts."""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any, Generic

import pluggy

from . import _builtin, hookspecs
from ._contracts.parts import Built, OptionValue
from ._frames.catalogue import DETECTORS
from .hookspecs import (
    Encoder,
    HermlError,
    Matcher,
    Method,
    MetricLearner,
    Part,
    SetModeler,
    warn,
)

DISTRIBUTION = "herml-plugin"
HOOKS = {
    "method": "herml_methods",
    "protocol": "herml_protocols",
    "encoder": "herml_encoders",
    "modeler": "herml_set_modelers",
    "learner": "herml_metric_learners",
    "matcher": "herml_matchers",
}
ROLES = ("encoder", "modeler", "learner", "matcher")


def parse_spec(text: str) -> tuple[str, dict[str, str]]:
    """`name:key=value,...` as the name and its options."""
    name, _, rest = text.partition(":")
    options: dict[str, str] = {}
    for item in filter(str.strip, rest.split(",")):
        key, equals, value = item.partition("=")
        key = key.strip().lower().replace("-", "_")
        if not equals or not key:
            raise HermlError(f"In {text!r}, write {item.strip()!r} as key=value.")
        if key in options:
            raise HermlError(f"In {text!r}, the option {key} is given twice.")
        options[key] = value.strip()
    return name.strip(), options


@dataclass(frozen=True)
class Choice(Generic[Built]):
    """A part with all its options settled."""

    part: Part[Built]
    options: Mapping[str, OptionValue]

    @cached_property
    def built(self) -> Built:
        return self.part.create(**self.options)

    def __getstate__(self) -> dict[str, Any]:
        return {"part": self.part, "options": self.options}  # a worker builds its own

    def describe(self) -> dict[str, Any]:
        return {"name": self.part.name, "options": dict(self.options)}

    def key(self) -> str:
        """What a cache must know of this part."""
        return json.dumps(self.describe())


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A method as the user gave it, with its parts chosen."""

    name: str
    modeler: Choice[SetModeler]
    matcher: Choice[Matcher]
    learner: Choice[MetricLearner] | None = None
    encoder: Choice[Encoder] | None = None

    def choices(self) -> dict[str, Choice[Any]]:
        return {role: choice for role in ROLES if (choice := getattr(self, role))}

    def describe(self) -> dict[str, Any]:
        return {role: choice.describe() for role, choice in self.choices().items()}


@dataclass
class Registry:
    """All that the plugins offer, by kind and name."""

    offers: dict[str, dict[str, Any]] = field(default_factory=lambda: {kind: {} for kind in HOOKS})
    versions: dict[str, str] = field(default_factory=dict)
    plugins: list[object] = field(default_factory=list)

    @classmethod
    def load(cls, extra_plugins: Iterable[object] = ()) -> "Registry":
        """The built-in parts, the installed plugins, and then `extra_plugins`."""
        registry = cls()
        registry.offers["detector"] = {part.name: part for part in DETECTORS}
        registry._add(_builtin, "herml-protocols", version(DISTRIBUTION))
        installed = entry_points(group="herml")
        for entry in sorted(installed, key=lambda entry: (entry.name != DISTRIBUTION, entry.name)):
            try:
                registry._add(entry.load(), entry.name, entry.dist.version if entry.dist else "")
            except Exception as error:  # a stranger's fault must not take the other plugins down
                warn(f"The plugin {entry.name} failed to load, and is left out: {error!r}")
        for plugin in extra_plugins:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            registry._add(plugin, name, getattr(plugin, "__version__", ""))
        return registry

    def _add(self, plugin: object, name: str, release: str) -> None:
        # One manager a plugin, so that a fault is traced to its plugin and leaves nothing behind.
        manager = pluggy.PluginManager("herml")
        manager.add_hookspecs(hookspecs)
        manager.register(plugin, name)
        manager.check_pending()
        found = [
            (kind, offer.name, offer)
            for kind, hook in HOOKS.items()
            for answer in getattr(manager.hook, hook)()
            for offer in answer
        ]
        for kind, offer_name, offer in found:
            if self.offers[kind].setdefault(offer_name.lower(), offer) is not offer:
                warn(f"The plugin {name} offers a second {kind} {offer_name!r}, which is ignored.")
        self.versions[name] = release
        self.plugins.append(plugin)

    def code_digest(self) -> str:
        """A digest of the plugins' source, which also changes between releases as one is edited."""
        digest = hashlib.sha256(repr(self.versions).encode())
        for module in filter(None, map(inspect.getmodule, self.plugins)):
            package = sys.modules[module.__name__.partition(".")[0]]
            folders = map(Path, getattr(package, "__path__", ()))
            files = sorted(file for folder in folders for file in folder.rglob("*.py"))
            for file in files or [Path(getattr(package, "__file__", None) or "")]:
                if file.is_file():
                    digest.update(file.read_bytes())
        return digest.hexdigest()

    def find(self, kind: str, name: str) -> Any:
        offers = self.offers[kind]
        if name.lower() not in offers:
            raise HermlError(f"There is no {kind} {name!r}. Choose from: {', '.join(offers)}.")
        return offers[name.lower()]

    def choose(
        self, kind: str, spec: str, defaults: Mapping[str, OptionValue] | None = None
    ) -> Choice[Any]:
        """The part that `name:key=value,...` names."""
        name, options = parse_spec(spec)
        part = self.find(kind, name)
        return Choice(part, part.settle({**(defaults or {}), **options}))

    def restore(self, kind: str, description: Mapping[str, Any]) -> Choice[Any]:
        """The part that `Choice.describe` gave. Options added since then take their defaults."""
        if description["name"].lower() not in self.offers[kind]:
            raise HermlError(f"The {kind} {description['name']!r} is in no installed plugin.")
        part = self.find(kind, description["name"])
        return Choice(part, part.settle(description["options"]))

    def recipe(self, spec: str) -> Recipe:
        """The method that `name:key=value,...` names. A role as a key swaps that part."""
        name, given = parse_spec(spec)
        method: Method = self.find("method", name)
        swaps: dict[str, Any] = {role: given.pop(role) for role in ROLES if role in given}
        if swaps.get("learner", "").lower() == "none":
            swaps["learner"] = None
        method = replace(method, **swaps)
        parts = {
            role: self.find(role, part_name)
            for role in ROLES
            if (part_name := getattr(method, role)) is not None
        }
        options = {option.name: option for part in parts.values() for option in part.options}
        Part(method.name, object, options=list(options.values())).settle(
            given
        )  # refuses a name that none has
        values = {**method.defaults, **given}
        choices = {
            role: Choice(
                part, {o.name: o.parse(values.get(o.name, o.default)) for o in part.options}
            )
            for role, part in parts.items()
        }
        return Recipe(name=spec, **choices)
