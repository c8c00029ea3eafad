"""Finds the plugins, and turns `name:key=value,...` into parts."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Any

import pluggy

from .. import hookspecs
from .._contracts.declarations import OptionValue, by_option_name
from ..hookspecs import HermlError, Method, Option, Part, warn
from . import builtin
from .builtin import SAMPLING
from .code_version import module_of
from .plugin_files import PluginFile
from .recipes import ROLES, TUNED_ROLES, Choice, Recipe, parse_part, parse_spec

DISTRIBUTION = "herml-plugin"
HOOKS = {
    "method": "herml_methods",
    "protocol": "herml_protocols",
    "detector": "herml_detectors",
    "encoder": "herml_encoders",
    "modeler": "herml_set_modelers",
    "learner": "herml_metric_learners",
    "matcher": "herml_matchers",
    "measure": "herml_measures",
}


@dataclass
class Registry:
    """All that the plugins offer, by kind and name."""

    offers: dict[str, dict[str, Any]] = field(default_factory=lambda: {kind: {} for kind in HOOKS})
    versions: dict[str, str] = field(default_factory=dict)
    plugins: list[object] = field(default_factory=list)

    @classmethod
    def load(cls, extra_plugins: Iterable[object] = ()) -> "Registry":
        """The built-in parts, the installed plugins, and then these modules, objects or files."""
        registry = cls()
        registry._add(builtin, "herml-protocols", version(DISTRIBUTION))
        installed = entry_points(group="herml")
        for entry in sorted(installed, key=lambda entry: (entry.name != DISTRIBUTION, entry.name)):
            try:
                registry._add(entry.load(), entry.name, entry.dist.version if entry.dist else "")
            except Exception as error:  # a stranger's fault must not take the other plugins down
                warn(f"The plugin {entry.name} failed to load, and is left out: {error!r}")
        is_one_file = isinstance(extra_plugins, str | os.PathLike)
        for plugin in [extra_plugins] if is_one_file else extra_plugins:
            if isinstance(plugin, str | os.PathLike):
                registry._add_file(PluginFile(Path(plugin)))
            else:
                name = getattr(plugin, "__name__", type(plugin).__name__)
                registry._add(plugin, name, getattr(plugin, "__version__", ""))
        return registry

    def _add_file(self, file: PluginFile) -> None:
        module = file.load(HOOKS.values())
        if module not in self.plugins:
            with file.locating_faults():
                self._add(module, file.name, getattr(module, "__version__", ""), file)

    def _add(self, plugin: object, name: str, release: str, file: PluginFile | None = None) -> None:
        # One manager a plugin, so that a fault is traced to its plugin and leaves nothing behind.
        manager = pluggy.PluginManager("herml")
        manager.add_hookspecs(hookspecs)
        manager.register(plugin, name)
        manager.check_pending()
        found = [
            (kind, offer.name, offer)
            for kind, hook in HOOKS.items()
            for answer in getattr(manager.hook, hook)()
            for offer in _offers_in(answer, hook)
        ]
        for kind, offer_name, offer in found:
            if file and isinstance(offer, Part) and isinstance(offer.factory, str):
                offer = replace(offer, factory=file.qualified(offer.factory))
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
        """The part that `name:key=value,...` names, over those of the `defaults` that it has."""
        name, given = parse_part(kind, spec)
        return self.settle(kind, name, given, defaults)

    def settle(
        self,
        kind: str,
        name: str,
        given: Mapping[str, object],
        defaults: Mapping[str, OptionValue] | None = None,
    ) -> Choice[Any]:
        part = self.find(kind, name)
        part = part.tunable() if kind in TUNED_ROLES else part
        options = self.options_of(kind, part)
        values = {**(defaults or {}), **by_option_name(given, options, part.name)}
        return Choice(kind, part, {o.name: o.parse(values.get(o.name, o.default)) for o in options})

    @staticmethod
    def options_of(kind: str, part: Part[Any]) -> list[Option]:
        """The part's own options, after those that the host applies to any part of its kind."""
        shared = SAMPLING if kind == "detector" else ()
        return list({option.name: option for option in (*shared, *part.options)}.values())

    def restore(self, kind: str, description: Mapping[str, Any]) -> Choice[Any]:
        """The part that `Choice.describe` gave. Options added since then take their defaults."""
        if description["name"].lower() not in self.offers[kind]:
            raise HermlError(
                f"The {kind} {description['name']!r} is in no installed plugin. If a file offers "
                "it, give that file as --plugin FILE.py."
            )
        return self.settle(kind, description["name"], description["options"])

    def recipe(self, spec: str) -> Recipe:
        """The method that `name:key=value,...` names. A role as a key swaps that part."""
        name, given = parse_spec(spec)
        method: Method = self.find("method", name)
        swaps: dict[str, Any] = {role: given.pop(role) for role in ROLES if role in given}
        if swaps.get("learner", "").lower() == "none":
            swaps["learner"] = None
        # Defaults are checked against the method's own parts: one swapped in need not take them.
        defaults = _by_role(
            method.defaults, self._parts(method), f"{method.name} sets a default, but"
        )
        parts = self._parts(replace(method, **swaps))
        takes_label = any(o.name == "label" for part in parts.values() for o in part.options)
        label = None if takes_label else given.pop("label", None)
        if label == "":
            raise HermlError(f"In {spec!r}, the label is empty.")
        values = _by_role(given, parts, method.name)
        choices: dict[str, Any] = {
            role: self.settle(role, part.name, values[role], defaults.get(role))
            for role, part in parts.items()
        }
        if label is None:
            return Recipe(name=spec, spec=spec, **choices)
        options = ",".join(f"{k}={v}" for k, v in parse_spec(spec)[1].items() if k != "label")
        return Recipe(name=label, spec=f"{name}:{options}" if options else name, **choices)

    def _parts(self, method: Method) -> dict[str, Part[Any]]:
        names = {role: getattr(method, role) for role in ROLES}
        return {role: self.find(role, name) for role, name in names.items() if name is not None}


def _offers_in(answer: Any, hook: str) -> list[Any]:
    kind = Method if hook == HOOKS["method"] else Part
    offers = list(answer) if isinstance(answer, Iterable) else [None]
    if not all(isinstance(offer, kind) for offer in offers):
        raise TypeError(f"{hook} must return a list of {kind.__name__} objects.")
    return offers


def _by_role(
    values: Mapping[str, Any], parts: Mapping[str, Part[Any]], owner: str
) -> dict[str, dict[str, Any]]:
    """Each part's values. A bare name sets every part that has it, and `role.name` just one."""
    options = [option for part in parts.values() for option in part.options]
    named = {
        key: value for key, value in values.items() if key.partition(".")[0] in ROLES and "." in key
    }
    bare = by_option_name({k: v for k, v in values.items() if k not in named}, options, owner)
    by_role = {
        role: {option.name: bare[option.name] for option in part.options if option.name in bare}
        for role, part in parts.items()
    }
    for key, value in named.items():
        role, _, name = key.partition(".")
        if role not in parts:
            raise HermlError(f"{owner} has no {role}, so it has no option {key!r}.")
        by_role[role] |= by_option_name({name: value}, parts[role].options, f"{owner}'s {role}")
    return by_role
