"""The commands that compare methods: `run`, `report`, `demo` and `list`."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from .._runtime.messages import HermlError
from . import flags
from .terminal import echo, time_to_tidy

_RESULTS = Path("results")
_SECONDS_TO_REPORT = 15
Out = Annotated[Path, typer.Option(metavar="DIR", help="Gets the results and the report.")]


@flags.shared
def run(
    context: typer.Context,
    protocol: Annotated[
        str | None, typer.Argument(help="NAME[:key=value,...]; see `herml list`.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Argument(help="A dataset's folder, a <person>/<set> tree, .npz, .mat or a matrix."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(metavar=flags.SPEC, help="Repeat for more, or say all. Default: herml."),
    ] = None,
    out: Out = _RESULTS,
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
    train: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Train on this dataset in every fold.")
    ] = None,
    max_frames: Annotated[
        int | None, typer.Option(metavar="N", help="Keep at most N frames of each set.")
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=a,b,c", help="Try values of a method's option, or of max-frames."
        ),
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Give each group's error rates.")
    ] = None,
    ranks: Annotated[
        str | None, typer.Option(metavar="K,K,...", help="The ranks to measure. Default: 1,5.")
    ] = None,
    timing: Annotated[
        bool, typer.Option("--timing", help="Time each method alone, for a paper's table.")
    ] = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Holds any settings not given here.")
    ] = None,
    **options: Any,
) -> None:
    """Train and test methods on the same folds, and print their results."""
    if no_cache and cache:
        raise HermlError(f"--cache {cache} and --no-cache contradict each other. Give one.")
    if len(sweep or ()) > 1 or len(by or ()) > 1:
        raise HermlError("A run takes one --sweep, and one --by.")
    values = {**context.params, **options, "sweep": sweep and sweep[0], "by": by and by[0]}
    # Only what was typed may overrule the file.
    sources = {name: context.get_parameter_source(name) for name in context.params}
    given = {n: values[n] for n, source in sources.items() if source and source.name != "DEFAULT"}
    if given.pop("method", None):
        given["methods"] = method
    if given.pop("no_cache", False):
        given["cache"] = False
    _compare(**given)


def _compare(**given: Any) -> None:
    from msgspec.structs import replace

    from .._api.config import RunConfig
    from .._api.running import evaluate
    from .printing import print_results

    config = RunConfig.of({**given, "progress": True})
    out = _RESULTS if config.out is None else Path(config.out)
    finished: dict[str, Any] = {}
    with ExitStack() as ending:

        def keep(results: dict[str, Any]) -> None:
            if not finished:
                ending.enter_context(time_to_tidy(_SECONDS_TO_REPORT))
            finished.update(results)

        try:
            results = evaluate(replace(config, out=str(out)), on_results=keep)
        except BaseException:
            if finished:
                with suppress(OSError):  # the terminal may be gone, which must not hide the cause
                    print_results(finished)
            raise
    print_results(results)
    echo(f"Saved to {out / 'results.json'}, with {out / 'report.html'}")


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of `herml run`.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: the run's folder, or `report` for several."),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="MEASURE,...", help="The tables' measures, as rank1,eer.")
    ] = None,
    decimals: Annotated[int, typer.Option(metavar="N", help="Of the tables' percentages.")] = 1,
) -> None:
    """Set runs side by side, with a paired interval for each difference."""
    from .. import _report

    echo(f"Saved to {_report.report(runs, out, columns=columns, decimals=decimals)}")


def demo(out: Out = Path("herml-demo")) -> None:
    """Identify synthetic image sets. Needs no data and no download."""
    from .._api.demo import DESCRIPTION, write_demo_data
    from .._plugins.registry import Registry

    echo(DESCRIPTION)
    echo("The first run also compiles the kernels, which takes a little longer.")
    write_demo_data(out / "synthetic.npz")
    methods = [each.name for each in Registry.load().offers["method"].values() if each.in_demo]
    _compare(
        protocol="identification", data=out / "synthetic.npz", methods=methods, out=out, folds=3
    )


def list_offers(plugins: flags.Plugins = None) -> None:
    """Show the methods with their options, the protocols, parts, measures and plugins."""
    from .._plugins.registry import Registry
    from .offers import print_offers

    print_offers(Registry.load(plugins or ()))
