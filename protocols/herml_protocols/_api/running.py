"""`run`: a protocol for some methods, from the user's words to the results."""

import platform
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from .._datasets.own import read_own_data, without_options
from .._datasets.splits import MOST_FOLDS
from .._evaluation.assessment import Groups, unenrolled_probes
from .._evaluation.experiment import Experiment
from .._evaluation.folder import FORMAT, RunFolder
from .._evaluation.folds import tested_sets
from .._evaluation.judging import OfferedMeasures
from .._evaluation.leaks import trained_on
from .._evaluation.score_files import MOST_BY_DEFAULT, count_scores
from .._media.reader import Reader
from .._plugins.host import Host, Options
from .._plugins.recipes import Choice
from .._plugins.workers import on_workers
from .._protocols.own import OwnIdentification, OwnVerification
from .._report import write_report
from .._report.entries import read_entries
from .._report.names import report_files
from .._runtime.memory import resident_within
from .._runtime.messages import inform
from .._runtime.owned import OwnedFolder
from .._runtime.store import remove_abandoned
from ..hookspecs import (
    EvaluationProtocol,
    HermlError,
    Identification,
    Plan,
    SplitRequest,
    single_threaded_blas,
    warn,
)
from .comparison import Comparison
from .config import as_toml, configurable
from .methods import recipes_of


@configurable
@single_threaded_blas()
def run(
    protocol: str | None = None,
    data: str | Path | None = None,
    methods: str | Iterable[str] = "herml",
    *,
    out: str | Path | None = None,
    splits: str | Path | None = None,
    folds: int | None = None,
    seed: int = 0,
    cache: str | Path | Literal[False] | None = None,
    scores: bool | None = None,
    scheduler: str | None = None,
    train: str | Path | None = None,
    max_frames: int | None = None,
    sweep: str | None = None,
    by: str | None = None,
    ranks: str | Sequence[int] | None = None,
    timing: bool = False,
    config: str | Path | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run a protocol, as `herml run` does, and give the content of `results.json`.

    `protocol`, `methods`, `detector` and `encoder` are `name:key=value,...`; the keywords are the
    command's flags, with `cache=False` for `--no-cache`. Nothing is written without `out` or
    `cache`. `progress` draws bars on stderr. `plugins` are modules or objects with hook
    implementations, used beside the installed ones. `config` is a TOML file with any arguments
    that the call does not give.

    A method that cannot run the protocol is listed under `"skipped"`, and one that fails under
    `"failed"`, each with a warning; `"tracebacks"` has those of unforeseen errors. If no method
    is left, the first one's error is raised.
    """
    if protocol is None or data is None:
        raise HermlError("Give a PROTOCOL and its DATA, or a --config file that has them.")
    methods = [methods] if isinstance(methods, str) else list(methods)
    host = Host.of(options, seed)
    ctx, registry = host.ctx, host.registry
    chosen = registry.choose("protocol", protocol)
    recipes = recipes_of(methods, max_frames, sweep, registry)
    measures = OfferedMeasures(registry, ranks)
    file, features = (
        None if path is None else Path(path) for path in (splits, options.get("features"))
    )
    request = SplitRequest(file=file, folds=folds, seed=seed, features=features)
    plan, reader = _planned(chosen, Path(data), request, train, host)
    if train is not None and not any(each.learner or each.encoder for each in recipes):
        warn("None of these methods learns, so --train changes no score.")
    tests = (test for fold in plan.folds for test in fold.tests.values())
    if ranks is not None and not any(isinstance(test, Identification) for test in tests):
        warn("This run has no identification, so --ranks does nothing.")
    groups = None if by is None else Groups(plan.dataset, by, tested_sets(*plan.folds))
    if cache is None and out is not None:
        cache = Path(out, "cache")
    if cache:
        host.use_cache(Path(cache))
        remove_abandoned(Path(cache))

    place, _ = without_options(Path(data))
    results: dict[str, Any] = {
        "format": FORMAT,
        "results": [],
        "partial": bool(plan.missing),
        "failed": {},
        "skipped": {},
        "tracebacks": {},
        "protocol": {**chosen.describe(), "about": plan.about},
        "data": {
            "path": str(data),
            "name": place.absolute().name if place.is_dir() else place.stem,
            "missing": list(plan.missing),
            "unenrolled_probes": unenrolled_probes(plan),
            "columns": {
                name: dict(zip(map(str, plan.dataset.keys), map(str, values), strict=True))
                for name, values in plan.dataset.columns.items()
            },
        },
        "options": {
            "splits": splits and str(splits),
            "folds": len(plan.folds),
            "train": train and str(train),
            "features": features and str(features),
            "normalize": options.get("normalize", False),
            "jobs": ctx.jobs,
            "device": ctx.device,
            "scheduler": scheduler,
            "memory": ctx.memory_limit,
            "cache": str(cache) if cache else None,
        },
        "seed": ctx.seed,
        "versions": {**host.versions, "python": platform.python_version()},
        "published": None,
        "methods": {},
    }
    settings = {
        **options,
        "protocol": protocol,
        "data": data,
        "methods": methods,
        "splits": splits,
        "folds": folds,
        "seed": ctx.seed,
        "train": train,
        "max_frames": max_frames,
        "sweep": sweep,
        "by": by,
        "ranks": measures.ranks or None,
        "timing": timing or None,
        "scores": scores,
    }
    toml = as_toml(settings, registry)
    experiment = Experiment(plan, reader)
    cluster = on_workers(ctx, scheduler) if scheduler else nullcontext()
    with nullcontext() if out is None else OwnedFolder.open(Path(out)) as folder:
        output = RunFolder(folder, plan, file, toml, report_files()) if folder else None
        with _reporting(output), cluster, resident_within(ctx.memory_limit):
            Comparison(
                results=results,
                plan=plan,
                experiment=experiment,
                output=output,
                registry=registry,
                measures=measures,
                groups=groups,
                timing=timing,
                has_own_splits=isinstance(chosen.built, OwnIdentification | OwnVerification),
            ).run(recipes, _folds_to_save(plan, scores) if output else 0)
    if output and output.faults:
        raise HermlError("\n".join(dict.fromkeys(output.faults)))
    return results


@contextmanager
def _reporting(output: RunFolder | None) -> Iterator[None]:
    """However the block ends, the methods that have finished get their report."""
    try:
        yield
    finally:
        if output:
            output.write_report(lambda folder: write_report(read_entries([folder.path]), folder))


def _planned(
    protocol: Choice[EvaluationProtocol],
    data: Path,
    request: SplitRequest,
    train: str | Path | None,
    host: Host,
) -> tuple[Plan, Reader]:
    """The protocol's plan, with the sources and the training that the flags ask for."""
    if request.folds is not None and not 1 <= request.folds <= MOST_FOLDS:
        raise HermlError(f"--folds must be from 1 to {MOST_FOLDS}, not {request.folds}.")
    if request.features and not request.features.exists():
        raise HermlError(f"There is no file or folder of features {request.features}.")
    other = None if train is None else read_own_data(Path(train))
    plan = protocol.built.plan(data, request)
    if request.folds and len(plan.folds) > request.folds:  # a plugin need not heed the request
        plan = replace(plan, folds=plan.folds[: request.folds], official=False)
    if not 1 <= len(plan.folds) <= MOST_FOLDS:
        raise HermlError(
            f"{request.file or protocol.part.name} has {len(plan.folds):,} folds, and a run takes "
            f"from 1 to {MOST_FOLDS:,}. --folds K takes the first K."
        )
    reader = Reader.of(host, plan.encoder_defaults, plan.detector)
    if request.features and not plan.has_features:
        used = np.concatenate([tested_sets(*plan.folds), *(fold.train for fold in plan.folds)])
        plan = replace(plan, dataset=reader.with_features(plan.dataset, np.unique(used).tolist()))
    return plan if other is None else trained_on(other, plan), reader


def _folds_to_save(plan: Plan, scores: bool | None) -> int:
    if scores is None and count_scores(plan) > MOST_BY_DEFAULT:
        if len(plan.folds) > 1:
            inform("There are many scores, so only the first fold's are saved. --scores saves all.")
        return 1
    return 0 if scores is False else len(plan.folds)
