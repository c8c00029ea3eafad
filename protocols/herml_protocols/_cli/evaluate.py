"""The commands that compare methods: `run`, `demo` and `list`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from . import flags

Out = Annotated[Path, typer.Option(metavar="DIR", help="Where results.json goes.")]


@flags.shared
def run(
    protocol: Annotated[str, typer.Argument(help="NAME[:key=value,...]; see `herml list`.")],
    data: Annotated[Path, typer.Argument(help="A <person>/<set> tree, an .npz or a .mat file.")],
    method: Annotated[
        list[str] | None,
        typer.Option(metavar=flags.SPEC, help="A method to run; repeat for more. Default: herml."),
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
    **options: Any,
) -> None:
    """Train and test methods on the same folds, and print their results."""
    from .. import _runner
    from .tables import print_results

    results = _runner.run(
        protocol,
        data,
        method or "herml",
        out=out,
        splits=splits,
        folds=folds,
        seed=seed,
        cache=cache,
        **options,
    )
    print_results(results)
    typer.echo(f"Saved to {out / 'results.json'}")
    if results["failed"]:
        raise typer.Exit(2)


def demo(out: Out = Path("herml-demo")) -> None:
    """Identify synthetic image sets. Needs no data and no download."""
    from .._datasets.demo import DESCRIPTION, write_demo_data

    typer.echo(DESCRIPTION)
    typer.echo("The first run also compiles the kernels, which takes a little longer.")
    write_demo_data(out / "synthetic.npz")
    methods = ["herml", "herml-sgm", "mean-lda", "mean-cosine", "msm"]
    run(protocol="identification", data=out / "synthetic.npz", method=methods, out=out, folds=3)


def list_offers() -> None:
    """Show the methods with their options, the protocols, the parts and the plugins."""
    from .._registry import Registry
    from .tables import print_offers

    print_offers(Registry.load())
