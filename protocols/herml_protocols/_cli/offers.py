"""What `herml list` prints. Rich's tables would make the command a fifth slower."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping

import typer

from .._contracts.declarations import OptionValue
from .._plugins.registry import Registry
from .._runtime.messages import printable
from ..hookspecs import HermlError, Option

_NAMES = 32  # columns
_TITLES = {
    "protocol": "Protocols",
    "detector": "Detectors",
    "encoder": "Encoders",
    "modeler": "Set modelers",
    "learner": "Metric learners",
    "matcher": "Matchers",
    "measure": "Measures",
}


def print_offers(registry: Registry) -> None:
    _print_title("Methods")
    for method in registry.offers["method"].values():
        _print_row(method.name, method.summary)
        try:
            choices = registry.recipe(method.name).choices()
        except HermlError as error:  # a part of it comes from a plugin that is not installed
            _print_row("", f"Unavailable. {error}")
            continue
        # Two parts of a method may share an option.
        options = {o.name: o for choice in choices.values() for o in choice.part.options}
        values = {name: v for choice in choices.values() for name, v in choice.options.items()}
        _print_options(options.values(), values)

    for kind, title in _TITLES.items():
        _print_title(title)
        for part in registry.offers[kind].values():
            _print_row(part.name, part.summary)
            if kind not in ("modeler", "learner", "matcher"):  # those are shown under the methods
                values = dict(registry.settle(kind, part.name, {}).options)
                _print_options(registry.options_of(kind, part), values)

    _print_title("Plugins")
    for name, release in registry.versions.items():
        _print_row(name, release)


def _print_title(title: str) -> None:
    typer.secho(f"\n{title}", bold=True, underline=True)


def _print_row(name: str, text: str, dim: bool = False) -> None:
    width = max(shutil.get_terminal_size().columns - _NAMES - 2, 30)
    lines = ("\n" + " " * (_NAMES + 2)).join(
        textwrap.wrap(printable(" ".join(text.split())), width)
    )
    head = typer.style(f" {printable(name):{_NAMES}} ", bold=not dim or None, dim=dim or None)
    typer.echo(head + typer.style(lines, dim=dim or None))


def _print_options(options: Iterable[Option], values: Mapping[str, OptionValue]) -> None:
    for option in options:
        value = values[option.name]
        shown = str(value).lower() if isinstance(value, bool) else value
        choices = f" ({', '.join(option.choices)})" if option.choices else ""
        _print_row(f"  {option.name}={shown}", option.help + choices, dim=True)
