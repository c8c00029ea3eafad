"""`run`: a protocol for some methods, from the user's words to the results."""

import platform
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, Literal, Unpack

from .._datasets.splits import MOST_FOLDS
from .._evaluation.assessment import assess, unenrolled_probes
from .._evaluation.experiment import Experiment
from .._evaluation.folder import FORMAT, RESULTS, RunFolder
from .._evaluation.mistakes import face_strip, worst_mistakes
from .._evaluation.offered_measures import OfferedMeasures
from .._evaluation.plain import plain
from .._evaluation.published import published_rates
from .._evaluation.score_files import MOST_BY_DEFAULT, count_scores
from .._media.reader import Reader
from .._plugins.host import Host, Options
from .._plugins.recipes import Recipe
from .._plugins.registry import Registry
from .._plugins.workers import ClusterContext
from .._report import results_folder, write_report
from .._report.entries import read_entries
from .._report.names import expected_plots, report_files
from .._runtime.host_context import HostContext
from .._runtime.messages import inform
from .._runtime.partials import remove_abandoned
from .._runtime.spool import resident_within
from ..hookspecs import (
    HermlError,
    Plan,
    SplitRequest,
    TrainableEncoder,
    UnsuitedError,
    single_threaded_blas,
    warn,
)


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
    cache: str | Path | Literal[False] | None = None,
    scores: bool | None = None,
    scheduler: str | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run a protocol, as `herml run` does, and give the content of `results.json`.

    `protocol`, `methods`, `detector` and `encoder` are `name:key=value,...`; the keywords are the
    command's flags, with `cache=False` for `--no-cache`. Nothing is written without `out` or
    `cache`. `progress` draws bars on stderr. `plugins` are modules or objects with hook
    implementations, used beside the installed ones.

    A method that cannot run the protocol is listed under `"skipped"`, and one that fails under
    `"failed"`, each with a warning; `"tracebacks"` has those of unforeseen errors. If no method
    is left, the first one's error is raised.
    """
    host = Host.of(options, seed, ClusterContext if scheduler else HostContext)
    ctx, registry = host.ctx, host.registry
    chosen, recipes = registry.choose("protocol", protocol), _recipes(methods, registry)
    if folds is not None and not 1 <= folds <= MOST_FOLDS:
        raise HermlError(f"--folds must be from 1 to {MOST_FOLDS}, not {folds}.")
    file, features = (
        None if path is None else Path(path) for path in (splits, options.get("features"))
    )
    if features and not features.is_dir():
        raise HermlError(f"There is no folder of features {features}.")
    request = SplitRequest(file=file, folds=folds, seed=seed, features=features)
    plan: Plan = chosen.built.plan(Path(data), request)
    if not 1 <= len(plan.folds) <= MOST_FOLDS:
        raise HermlError(
            f"{splits or protocol} has {len(plan.folds):,} folds, and a run takes from 1 to "
            f"{MOST_FOLDS:,}. --folds K takes the first K."
        )
    if folds is not None and len(plan.folds) > folds:
        warn(f"{chosen.part.name} does not heed --folds {folds}: it has {len(plan.folds)} folds.")
    if cache is None and out is not None:
        cache = Path(out, "cache")
    if cache:
        host.use_cache(Path(cache))
        remove_abandoned(Path(cache))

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
    experiment = Experiment(plan, Reader.of(host, plan.encoder_defaults, plan.detector))
    cluster = ctx.connected(str(scheduler)) if isinstance(ctx, ClusterContext) else nullcontext()
    with nullcontext() if out is None else results_folder(Path(out)) as folder:
        output = RunFolder(folder, plan, file, report_files()) if folder else None
        with cluster, resident_within(ctx.memory_limit):
            comparison = _Comparison(results, plan, experiment, output, registry)
            comparison.run(recipes, _folds_to_save(plan, scores) if output else 0)
        if folder:
            write_report(read_entries([folder.path]), folder)
    return results


def _recipes(methods: str | Iterable[str], registry: Registry) -> list[Recipe]:
    given = [methods] if isinstance(methods, str) else methods
    everything = [method.name for method in registry.offers["method"].values() if method.in_all]
    names = [n for spec in given for n in (everything if spec.lower() == "all" else [spec])]
    if not names:
        raise HermlError("Name at least one method.")
    return [registry.recipe(name) for name in dict.fromkeys(names)]


def _folds_to_save(plan: Plan, scores: bool | None) -> int:
    if scores is None and count_scores(plan) > MOST_BY_DEFAULT:
        if len(plan.folds) > 1:
            inform("There are many scores, so only the first fold's are saved. --scores saves all.")
        return 1
    return 0 if scores is False else len(plan.folds)


class _Comparison:
    """Fills in the results, method by method."""

    def __init__(
        self,
        results: dict[str, Any],
        plan: Plan,
        experiment: Experiment,
        output: RunFolder | None,
        registry: Registry,
    ) -> None:
        self._results, self._plan, self._experiment = results, plan, experiment
        self._output, self._registry = output, registry
        self._measures = OfferedMeasures(registry)
        self._errors: dict[str, Exception] = {}
        self._faces: dict[str, str] = {}

    def run(self, recipes: list[Recipe], folds_to_save: int) -> None:
        results = self._results
        for recipe in recipes:
            with self._noting_failure(recipe):
                self._experiment.check(recipe)
        runnable = [recipe for recipe in recipes if recipe.name not in self._errors]
        if runnable and self._output:
            encoders = [self._experiment.reader(recipe).encoder.built for recipe in runnable]
            trained = any(isinstance(encoder, TrainableEncoder) for encoder in encoders)
            plots = expected_plots(self._plan, trained)
            self._output.claim([each.name for each in runnable], folds_to_save, report_files(plots))
        if runnable:
            read = self._experiment.read(runnable[0])
            self._experiment.reader(runnable[0]).warn_of_idle_flags(read)
            results["data"] |= self._experiment.describe_data(read)
        for recipe in runnable:
            with self._noting_failure(recipe):
                self._add(recipe, folds_to_save)
            if self._output and results["results"]:  # each time, so that a later crash loses none
                self._output.write(results, self._faces)
        if not results["results"]:
            raise self._errors[recipes[0].name]
        for fate, verb in (("skipped", "is skipped"), ("failed", "has no results")):
            for name, reason in results[fate].items():
                warn(f"{name} {verb}. {reason}{self._where(name)}")

    def _where(self, name: str) -> str:
        if name not in self._results["tracebacks"]:
            return ""
        place = traceback.extract_tb(self._errors[name].__traceback__)[-1]
        kept = self._output.folder.path / RESULTS if self._output else "the results"
        return f' See {place.filename}, line {place.lineno}, and "tracebacks" in {kept}.'

    @contextmanager
    def _noting_failure(self, recipe: Recipe) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # even a plugin's bug must not lose the other methods' results
            fate = "skipped" if isinstance(error, UnsuitedError) else "failed"
            reason = str(error) if isinstance(error, HermlError) else f"It raised {error!r}."
            self._results[fate][recipe.name] = reason
            self._errors.setdefault(recipe.name, error)
            if not isinstance(error, HermlError):
                self._results["tracebacks"][recipe.name] = traceback.format_exc()

    def _add(self, recipe: Recipe, folds_to_save: int) -> None:
        plan, name, results = self._plan, recipe.name, self._results
        scored, seconds = self._experiment.run(recipe)
        rows, curves = assess(plan, scored, self._measures)
        mistakes = worst_mistakes(plan, scored)
        files = self._output.stage_scores(name, scored[:folds_to_save]) if self._output else []
        results["results"] += [{"method": name, **row} for row in rows]
        results["methods"][name] = {
            **self._experiment.reader(recipe).describe(),
            **recipe.describe(),
            "seconds": seconds,
            "folds": plain([{k: fold[k] for k in fold if k != "scores"} for fold in scored]),
            "curves": curves,
            "mistakes": plain(mistakes),
            "score_files": files,
        }
        offered = self._registry.offers["method"]
        results["published"] = published_rates(plan, results["methods"], offered)
        read = self._experiment.read(recipe)
        shown = {each["key"] for mistake in mistakes for each in mistake["sets"]}
        for key, each in zip(read.keys, read.sets, strict=True):
            if key in shown and each.frames.ndim > 2:
                self._faces.setdefault(key, face_strip(each.frames))
