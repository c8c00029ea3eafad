"""`run`: a protocol for some methods, from the user's words to the results."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from ._evaluation import unenrolled_probes
from ._experiment import Experiment
from ._host import Host, Options
from ._results import FORMAT, OutputFolder, result_rows, versions
from .hookspecs import HermlError, Plan, SplitRequest, single_threaded_blas, warn

_MOST_FOLDS = 1000


@single_threaded_blas()
def run(
    protocol: str,
    data: str | Path,
    methods: str | Iterable[str] = "herml",
    *,
    out: str | Path | None = None,
    splits: str | Path | None = None,
    folds: int | None = None,
    seed: int = 0,
    cache: str | Path | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run a protocol, as `herml run` does, and give the content of `results.json`.

    `protocol`, `methods`, `detector` and `encoder` are `name:key=value,...`; the keywords are the
    command's flags. Nothing is written without `out`. `progress` draws bars on stderr. `plugins`
    are modules or objects with hook implementations, used beside the installed ones.

    A method that refuses the data is listed under `"failed"`, with a warning, and the others'
    results are kept. If none is left, its `HermlError` is raised.
    """
    host = Host.of(options, seed)
    ctx, registry, flags = host.ctx, host.registry, host.flags
    chosen = registry.choose("protocol", protocol)
    names = dict.fromkeys([methods] if isinstance(methods, str) else methods)
    recipes = [registry.recipe(name) for name in names]
    if not recipes:
        raise HermlError("Name at least one method.")
    if folds is not None and not 1 <= folds <= _MOST_FOLDS:
        raise HermlError(f"--folds must be from 1 to {_MOST_FOLDS}, not {folds}.")
    if cache is not None:
        ctx.use_cache(Path(cache), registry.code_digest())

    request = SplitRequest(file=None if splits is None else Path(splits), folds=folds, seed=seed)
    plan: Plan = chosen.built.plan(Path(data), request)
    output = None if out is None else OutputFolder(Path(out), request.file)
    strangers = unenrolled_probes(plan.dataset, list(plan.folds))
    experiment = Experiment(plan, flags, flags.settle(registry, plan.pixels), ctx)
    frames = experiment.frames(recipes[0])
    flags.warn_if_idle(frames.arrays)

    results: dict[str, Any] = {
        "format": FORMAT,
        "results": [],
        "failed": {},
        "protocol": chosen.describe(),
        "data": {
            "path": str(data),
            **experiment.describe_data(frames),
            "unenrolled_probes": strangers,
        },
        "options": {
            "splits": splits and str(splits),
            "folds": len(plan.folds),
            "features": flags.features and str(flags.features),
            "normalize": flags.normalize,
            "jobs": ctx.jobs,
            "memory": ctx.memory_limit,
            "cache": cache and str(cache),
        },
        "seed": ctx.seed,
        "versions": versions(registry.versions),
        "methods": {},
    }
    for recipe in recipes:
        try:
            outcomes = experiment.run(recipe)
        except HermlError as error:
            results["failed"][recipe.name] = str(error)
        else:
            results["results"] += result_rows(recipe.name, outcomes)
            results["methods"][recipe.name] = {
                **experiment.reading(recipe).describe(),
                **recipe.describe(),
                "folds": [outcome.details for outcome in outcomes],
            }
        if output and results["results"]:  # after every method, so that a later crash loses none
            output.write(results, plan.splits)
    if not results["results"]:
        raise HermlError(results["failed"][recipes[0].name])
    for name, reason in results["failed"].items():
        warn(f"{name} has no results. {reason}")
    return results
