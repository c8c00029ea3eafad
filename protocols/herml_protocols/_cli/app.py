"""The commands, and how their warnings and errors reach the user.

Commands import their work when they run, so that `--help` stays quick.
"""

import sys
from typing import Annotated

import typer

from .._contracts.errors import HermlError
from . import evaluate, recognise
from .stopping import stopping_promptly
from .terminal import say, showing_messages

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


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, with 2 after one message on bad input, and with 130 on Ctrl-C."""
    with stopping_promptly(), showing_messages():
        try:
            app(arguments, prog_name="herml")
        except (HermlError, OSError) as error:
            say(f"Error: {error}", "red")
        except MemoryError as error:
            cause = f" ({error})" if str(error) else ""
            say(f"Error: Memory ran out{cause}. Try a lower --memory, or fewer --jobs.", "red")
        sys.exit(2)
