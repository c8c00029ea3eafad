"""The commands, and how their warnings and errors reach the user.

Commands import their work when they run, so that `--help` stays quick.
"""

import io
import sys
import warnings
from typing import Annotated, Any

import typer

from .._contracts.errors import HermlError, HermlWarning
from . import evaluate, recognise

app = typer.Typer(
    help="Recognise faces from videos and image sets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(evaluate.demo)
app.command("list")(evaluate.list_offers)
app.command()(evaluate.run)
app.command()(evaluate.report)
app.command()(recognise.extract)
app.command()(recognise.fit)
app.command()(recognise.export)
app.command()(recognise.enroll)
app.command()(recognise.identify)
app.command()(recognise.verify)
_gallery = typer.Typer(help="List or remove the people of a gallery.", no_args_is_help=True)
_gallery.command("list")(recognise.list_people)
_gallery.command()(recognise.remove)
app.add_typer(_gallery, name="gallery")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"herml-plugin {version('herml-plugin')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _say(text: str, style: str) -> None:
    from .._progress import stderr

    stderr.print(text, style=style)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, and with 2 after one message on bad input."""
    shown: set[str] = set()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")

    def show_once(message: Warning | str, *details: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            _say(f"Warning: {message}", "yellow")

    with warnings.catch_warnings(action="always", category=HermlWarning):
        warnings.showwarning = show_once
        try:
            app(arguments, prog_name="herml")
        except (HermlError, OSError) as error:
            _say(f"Error: {error}", "red")
            sys.exit(2)
