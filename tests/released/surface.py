"""The public surface as lists of short facts, and the ways in which one breaks another.

A callable's key ends in "()", and its facts are its parameters as Python writes them. A command is
a callable whose keyword-only parameters are its flags. Other lists are sets of facts.
"""

import contextlib
import inspect
import io
import os
import re
import runpy
import typing
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

import typer

BOB = "herml_protocols.bob"
MODULES = ["herml_protocols", "herml_protocols.hookspecs", "herml_plugin", "herml_plugin.plugin"]
_ANY_DEFAULT = "..."
_SPECIAL = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")
_MEMBERS = (property, cached_property, classmethod, staticmethod)
# The host's own parts come through no public hook, so they are read from `herml list`.
_LISTED = {
    "Methods": "method",
    "Protocols": "protocol",
    "Detectors": "detector",
    "Encoders": "encoder",
}
_HOOKED = {"set_modelers": "modeler", "metric_learners": "learner", "matchers": "matcher"}


def describe():
    """The surface of the code that is importable. It includes `BOB` where Bob is installed."""
    surface = {}
    for name in MODULES + [BOB] * bool(find_spec("bob")):
        surface.update(describe_module(import_module(name)))
    with patch.object(typer.Typer, "__call__", autospec=True) as call:
        _herml()
    surface.update(describe_command("herml", typer.main.get_command(call.call_args.args[0])))
    for key, facts in (*_listed_offers(), *_hooked_offers()):
        surface.setdefault(key, []).extend(facts)
    return surface


def breaks(released, today):
    """What a program written against `released` could no longer rely on."""
    found = []
    for key, facts in released.items():
        if key not in today:
            found.append(f"{key} is gone")
        elif key.endswith("()"):
            found += [f"{key}: {fault}" for fault in _call_breaks(facts, today[key])]
        else:
            found += [f"{key} lacks {fact}" for fact in facts if fact not in today[key]]
    return found


def _call_breaks(released, today):
    old, new = _by_name(released), _by_name(today)
    for name, (position, default) in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif new[name][0] != position:
            yield f"{name} has another position or kind"
        elif default and not new[name][1]:
            yield f"{name} has lost its default"
        elif default not in ("", _ANY_DEFAULT, new[name][1]):
            yield f"{name} defaults to {new[name][1]}, not {default}"
    for name, (_, default) in new.items():
        if name not in old and not default and not name.startswith("*"):
            yield f"{name} is new and required"


def _by_name(parameters):
    """Each parameter's position, or None after the star, and its default."""
    star = next((i for i, text in enumerate(parameters) if text[0] == "*"), len(parameters))
    split = [text.partition("=") for text in parameters if text != "*"]
    return {name: (i if i < star else None, default) for i, (name, _, default) in enumerate(split)}


def describe_module(module):
    hooks = [name for name in dir(module) if hasattr(vars(module).get(name), "herml_spec")]
    names = sorted({*module.__all__, *hooks})
    yield module.__name__, names
    for name in names:
        key, value = f"{module.__name__}.{name}", getattr(module, name)
        if inspect.isclass(value) and _is_ours(value):
            yield from describe_class(key, value)
        elif inspect.isfunction(value):
            yield f"{key}()", parameters(value)


def _is_ours(kind):
    return kind.__module__.startswith("herml_")


def describe_class(key, kind):
    ours = [each for each in kind.__mro__ if each is kind or _is_ours(each)]
    members = {name for each in ours for name in inspect.get_annotations(each)} | {
        name
        for each in ours
        for name, member in vars(each).items()
        if inspect.isfunction(member) or isinstance(member, _MEMBERS)
    }
    public = sorted(name for name in members if name[0] != "_" or name in _SPECIAL)
    bases = {base.__name__ for each in ours for base in each.__bases__}
    yield key, [f"is {base}" for base in sorted(bases - {"object", "Generic", "Protocol"})] + public
    # `Model` is made by `fit` or `load`, and nobody builds a protocol.
    if "__init__" in members and kind.__name__ != "Model" and typing.Protocol not in kind.__bases__:
        yield f"{key}()", parameters(kind.__init__)[1:]
    for name in public:
        method = getattr(kind, name, None)
        if inspect.isroutine(method) and callable(method) and name not in _SPECIAL[1:]:
            yield f"{key}.{name}()", parameters(method)


def parameters(function):
    """Shared keywords, which are declared as `**options: Unpack[...]`, are spelt out."""
    written = []
    for each in inspect.signature(function).parameters.values():
        if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) and not any(
            text[0] == "*" for text in written
        ):
            written.append("*")
        if typing.get_origin(each.annotation) is typing.Unpack:
            shared = typing.get_type_hints(*typing.get_args(each.annotation))
            written += [f"{name}={_ANY_DEFAULT}" for name in shared]
        else:
            only_by_position = "/" * (each.kind is each.POSITIONAL_ONLY)
            written.append(only_by_position + str(each.replace(annotation=each.empty)))
    return written


def describe_command(key, command):
    arguments, flags = [], []
    for each in command.params:
        many = "..." * (each.multiple or each.nargs == -1)
        default = "" if each.required else f"={each.default}"
        if each.param_type_name == "argument":
            arguments.append(each.name + many + default)
        else:
            value = "" if each.is_flag else " X"
            flags += [flag + value + many + default for flag in each.opts + each.secondary_opts]
    yield f"{key}()", [*arguments, "*", *flags]
    for name, below in getattr(command, "commands", {}).items():
        yield from describe_command(f"{key} {name}", below)


def _herml(*arguments):
    with (
        patch("sys.argv", ["herml", *arguments]),
        patch.dict(os.environ, COLUMNS="1000"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("herml_protocols", run_name="__main__")
    return printed.getvalue()


def _listed_offers():
    for section in _herml("list").strip().split("\n\n"):
        title, _, rows = section.partition("\n")
        for name, options in re.findall(r"^ (\S+).*((?:\n   .*)*)", rows, re.MULTILINE):
            if title in _LISTED:
                facts = []
                for option, default, about in re.findall(r"\n   (\w+)=(\S*)(.*)", options):
                    choices = about.rpartition("(")[2].rstrip(")").split(", ")
                    # A method's choices are those of its parts.
                    has_choices = default in choices and title != "Methods"
                    facts += _option(option, default, choices if has_choices else ())
                yield f"{_LISTED[title]} {name}", facts


def _hooked_offers():
    plugin = import_module("herml_plugin.plugin")
    for method in plugin.herml_methods():
        roles = ("encoder", "modeler", "learner", "matcher", "in_all")
        yield f"method {method.name}", [f"{role}={getattr(method, role)}" for role in roles]
    for hook, kind in _HOOKED.items():
        for part in getattr(plugin, f"herml_{hook}")():
            facts = [fact for o in part.options for fact in _option(o.name, o.default, o.choices)]
            yield f"{kind} {part.name}", facts


def _option(name, default, choices):
    return [f"{name}={default}", *(f"{name}:{other}" for other in choices if other != default)]
