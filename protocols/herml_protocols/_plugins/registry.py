"""Finds the plugins, and turns `name:key=value,...` into parts."""

import inspect
import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import entry_points, version
from typing import Any, Generic

import pluggy

from .. import hookspecs
from .._contracts.declarations import Built, OptionValue, by_option_name
from ..hookspecs import (
    Encoder,
    HermlError,
    Matcher,
    Method,
    MetricLearner,
    Part,
    SetModeler,
    warn,
)
from . import builtin
from .code_version import module_of
from .media_parts import DETECTORS
from .named_files import stamp_files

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
        key = key.strip().replace("-", "_")
        key = key.lower() if len(key) > 1 else key  # C and c may be two options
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

    @property
    def has_known_code(self) -> bool:
        """Whether files say all that the part does. If not, its results must not be cached."""
        return module_of(self.part.factory) is not None

    def key(self) -> str:
        """What a cache must know of this part. The context adds the version of all known code."""
        return self._key

    @cached_property
    def _key(self) -> str:
        factory = self.part.factory
        # Lambdas share one name, so a function is known by its line too.
        line = getattr(getattr(factory, "__code__", None), "co_firstlineno", None)
        origin = [module_of(factory), getattr(factory, "__qualname__", str(factory)), line]
        free = [self.options[option.name] for option in self.part.options if not option.choices]
        files = [stamp_files(value) for value in free if isinstance(value, str)]
        return json.dumps([self.describe(), files, origin if origin[0] else uuid.uuid4().hex])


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
        registry._add(builtin, "herml-protocols", version(DISTRIBUTION))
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

    def modules(self) -> set[str]:
        """Those that hold the plugins, and the factories of their parts."""
        parts = (
            o for kind, offers in self.offers.items() if kind != "method" for o in offers.values()
        )
        plugins = (plugin.__name__ for plugin in self.plugins if inspect.ismodule(plugin))
        return set(filter(None, map(module_of, [*plugins, *(part.factory for part in parts)])))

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
        defaults = self._defaults(method)
        method = replace(method, **swaps)
        parts = {
            role: self.find(role, part_name)
            for role in ROLES
            if (part_name := getattr(method, role)) is not None
        }
        options = [option for part in parts.values() for option in part.options]
        values = {**defaults, **by_option_name(given, options, method.name)}
        choices = {
            role: Choice(
                part, {o.name: o.parse(values.get(o.name, o.default)) for o in part.options}
            )
            for role, part in parts.items()
        }
        return Recipe(name=spec, **choices)

    def _defaults(self, method: Method) -> Mapping[str, object]:
        """Checked against the method's own parts: one that is swapped in need not take them."""
        names = {role: name.lower() for role in ROLES if (name := getattr(method, role))}
        parts = [self.offers[role].get(name) for role, name in names.items()]
        if None in parts:
            return method.defaults
        options = [option for part in parts if part for option in part.options]
        return by_option_name(method.defaults, options, f"{method.name} sets a default, but")
