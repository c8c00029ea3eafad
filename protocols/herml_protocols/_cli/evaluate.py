"""The commands that compare methods: `run`, `demo` and `list`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .._contracts.errors import HermlError
from . import flags
from .terminal import echo

Out = Annotated[Path, typer.Option(metavar="DIR", help="Gets the results and the report.")]


@flags.shared
def run(
    protocol: Annotated[str, typer.Argument(help="NAME[:key=value,...]; see `herml list`.")],
    data: Annotated[
        Path, typer.Argument(help="A dataset's folder, a <person>/<set> tree, .npz or .mat.")
    ],
    method: Annotated[
        list[str] | None,
        typer.Option(metavar=flags.SPEC, help="Repeat for more, or say all. Default: herml."),
    ] = None,
    out: Out = Path("results"),
    splits: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV of folds. Default: drawn.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Folds to draw, or the first K of --splits.")
    ] = None,
    seed: flags.Seed = 0,
    cache: flags.Cache = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Keep no cache.")] = False,
    scores: Annotated[
        bool | None,
        typer.Option(help="Save every fold's scores. Default: above 5 million, only the first's."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    **options: Any,
) -> None:
    """Train and test methods on the same folds, and print their results."""
    from .._api import running
    from .printing import print_results

    if no_cache and cache:
        raise HermlError(f"--cache {cache} and --no-cache contradict each other. Give one.")
    results = running.run(
        protocol,
        data,
        method or "herml",
        out=out,
        splits=splits,
        folds=folds,
        seed=seed,
        cache=False if no_cache else cache,
        scores=scores,
        scheduler=scheduler,
        **options,
    )
    print_results(results)
    echo(f"Saved to {out / 'results.json'}, with {out / 'report.html'}")
    if results["failed"]:
        raise typer.Exit(2)


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of `herml run`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the run's folder, or `report` for several."),
    ] = None,
) -> None:
    """Set runs side by side, with a paired interval for each difference."""
    from .. import _report

    echo(f"Saved to {_report.report(runs, out)}")


def demo(out: Out = Path("herml-demo")) -> None:
    """Identify synthetic image sets. Needs no data and no download."""
    from .._api.demo import DESCRIPTION, write_demo_data
    from .._plugins.registry import Registry

    echo(DESCRIPTION)
    echo("The first run also compiles the kernels, which takes a little longer.")
    write_demo_data(out / "synthetic.npz")
    methods = [each.name for each in Registry.load().offers["method"].values() if each.in_demo]
    run(protocol="identification", data=out / "synthetic.npz", method=methods, out=out, folds=3)


def list_offers(plugins: flags.Plugins = None) -> None:
    """Show the methods with their options, the protocols, parts, measures and plugins."""
    from .._plugins.registry import Registry
    from .offers import print_offers

    print_offers(Registry.load(plugins or ()))
