"""`run`: from the user's settings to a plan, and then each method in turn."""

import platform
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from .._datasets.own import read_own_data, without_options
from .._datasets.splits import MOST_FOLDS
from .._evaluation.assessment import OfferedMeasures, assess, unenrolled_probes
from .._evaluation.errors import Groups, face_strip, worst_mistakes
from .._evaluation.experiment import Experiment
from .._evaluation.folds import tested_sets
from .._evaluation.leaks import contents_of, find_copies, refuse_copies, trained_on
from .._evaluation.results import FORMAT, MOST_BY_DEFAULT, RESULTS, RunFolder, count_scores, plain
from .._media.reader import Reader
from .._plugins.host import Host, Options
from .._plugins.recipes import Choice, Recipe
from .._plugins.registry import Registry
from .._plugins.workers import on_workers
from .._protocols.own import OwnIdentification, OwnVerification
from .._report import expected_files, report_files, write_report
from .._report.entries import read_entries
from .._runtime.memory import resident_within
from .._runtime.messages import inform, leave_out, some_of
from .._runtime.owned import OwnedFolder
from .._runtime.store import remove_abandoned
from .._runtime.threads import uninterrupted
from ..hookspecs import (
    EvaluationProtocol,
    HermlError,
    Identification,
    Plan,
    SplitRequest,
    TrainableEncoder,
    UnsuitedError,
    single_threaded_blas,
    warn,
)
from .config import RunConfig


def run(
    protocol: str | None = None,
    data: str | Path | None = None,
    methods: str | Iterable[str] | None = None,
    *,
    out: str | Path | None = None,
    splits: str | Path | None = None,
    folds: int | None = None,
    seed: int | None = None,
    cache: str | Path | Literal[False] | None = None,
    scores: bool | None = None,
    scheduler: str | None = None,
    train: str | Path | None = None,
    max_frames: int | None = None,
    sweep: str | None = None,
    by: str | None = None,
    ranks: str | Sequence[int] | None = None,
    timing: bool | None = None,
    config: str | Path | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run a protocol, as `herml run` does, and give the content of `results.json`.

    `protocol`, `methods`, `detector` and `encoder` are `name:key=value,...`; the keywords are the
    command's flags, with `cache=False` for `--no-cache`. Nothing is written without `out` or
    `cache`. `progress` draws bars on stderr. `plugins` are modules or objects with hook
    implementations, used beside the installed ones.

    An argument that is None is taken from the TOML file `config`, or else has the flag's default:
    `methods` is `"herml"`, and `seed` is 0.

    A method that cannot run the protocol is listed under `"skipped"`, and one that fails under
    `"failed"`, each with a warning; `"tracebacks"` has those of unforeseen errors. If no method
    is left, the first one's error is raised.
    """
    arguments = dict(locals())
    return evaluate(RunConfig.of(arguments.pop("options") | arguments))


@single_threaded_blas()
def evaluate(
    config: RunConfig, on_results: Callable[[dict[str, Any]], object] = lambda _: None
) -> dict[str, Any]:
    """`on_results` is shown them as each method finishes, since a stopped run returns none."""
    host = Host.of(config.host_options(), config.seed)
    ctx, registry = host.ctx, host.registry
    protocol, recipes = registry.choose("protocol", config.protocol), config.recipes(registry)
    measures = OfferedMeasures(registry, config.ranks)
    plan, reader = _planned(protocol, config, host)
    _warn_of_idle_flags(config, plan, recipes)
    groups = (
        None if config.by is None else Groups(plan.dataset, config.by, tested_sets(*plan.folds))
    )
    if cache := _cache_folder(config):
        host.use_cache(cache)
        remove_abandoned(cache)

    results = _empty_results(config, protocol, plan, host)
    toml, experiment = config.as_toml(registry), Experiment(plan, reader)
    cluster = on_workers(ctx, config.scheduler) if config.scheduler else nullcontext()
    with _output(config, plan, toml) as output, cluster, resident_within(ctx.memory_limit):
        Comparison(
            results=results,
            on_results=on_results,
            plan=plan,
            experiment=experiment,
            output=output,
            registry=registry,
            measures=measures,
            groups=groups,
            timing=bool(config.timing),
            has_own_splits=isinstance(protocol.built, OwnIdentification | OwnVerification),
        ).run(recipes, _folds_to_save(plan, config.scores) if output else 0)
    return results


def _planned(
    protocol: Choice[EvaluationProtocol], config: RunConfig, host: Host
) -> tuple[Plan, Reader]:
    """The protocol's plan, with the sources and the training that the flags ask for."""
    file, features, train = (
        None if path is None else Path(path)
        for path in (config.splits, config.features, config.train)
    )
    request = SplitRequest(file=file, folds=config.folds, seed=config.seed, features=features)
    if request.folds is not None and not 1 <= request.folds <= MOST_FOLDS:
        raise HermlError(f"--folds must be from 1 to {MOST_FOLDS}, not {request.folds}.")
    if request.features and not request.features.exists():
        raise HermlError(f"There is no file or folder of features {request.features}.")
    other = None if train is None else read_own_data(train)
    plan = protocol.built.plan(Path(config.data), request)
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


def _warn_of_idle_flags(config: RunConfig, plan: Plan, recipes: Sequence[Recipe]) -> None:
    if config.train is not None and not any(each.learner or each.encoder for each in recipes):
        warn("None of these methods learns, so --train changes no score.")
    tests = (test for fold in plan.folds for test in fold.tests.values())
    if config.ranks is not None and not any(isinstance(test, Identification) for test in tests):
        warn("This run has no identification, so --ranks does nothing.")


def _cache_folder(config: RunConfig) -> Path | None:
    if config.cache is None and config.out is not None:
        return Path(config.out, "cache")
    return Path(str(config.cache)) if config.cache else None


def _empty_results(
    config: RunConfig, protocol: Choice[EvaluationProtocol], plan: Plan, host: Host
) -> dict[str, Any]:
    """The content of `results.json`, before any method has run."""
    ctx, cache = host.ctx, _cache_folder(config)
    place, _ = without_options(Path(config.data))
    return {
        "format": FORMAT,
        "results": [],
        "partial": bool(plan.missing),
        "failed": {},
        "skipped": {},
        "tracebacks": {},
        "protocol": {**protocol.describe(), "about": plan.about},
        "data": {
            "path": config.data,
            "name": place.absolute().name if place.is_dir() else place.stem,
            "missing": list(plan.missing),
            "unenrolled_probes": unenrolled_probes(plan),
            "columns": {
                name: dict(zip(map(str, plan.dataset.keys), map(str, values), strict=True))
                for name, values in plan.dataset.columns.items()
            },
        },
        "options": {
            "splits": config.splits,
            "folds": len(plan.folds),
            "train": config.train,
            "features": config.features,
            "normalize": bool(config.normalize),
            "jobs": ctx.jobs,
            "device": ctx.device,
            "scheduler": config.scheduler,
            "memory": ctx.memory_limit,
            "cache": str(cache) if cache else None,
        },
        "seed": ctx.seed,
        "versions": {**host.versions, "python": platform.python_version()},
        "published": None,
        "methods": {},
    }


@contextmanager
def _output(config: RunConfig, plan: Plan, toml: str) -> Iterator[RunFolder | None]:
    """However the block ends, the methods that have finished get their report."""
    if config.out is None:
        yield None
        return
    with OwnedFolder.open(Path(config.out)) as folder:
        splits = None if config.splits is None else Path(config.splits)
        output = RunFolder(folder, plan, splits, toml, report_files())
        try:
            yield output
        finally:
            output.finish(lambda: write_report(read_entries([folder.path]), folder))
    if output.faults:
        raise HermlError("\n".join(dict.fromkeys(output.faults)))


def _folds_to_save(plan: Plan, scores: bool | None) -> int:
    if scores is None and count_scores(plan) > MOST_BY_DEFAULT:
        if len(plan.folds) > 1:
            inform("There are many scores, so only the first fold's are saved. --scores saves all.")
        return 1
    return 0 if scores is False else len(plan.folds)


@dataclass(eq=False, kw_only=True)
class Comparison:
    """Fills in the results, method by method."""

    results: dict[str, Any]
    on_results: Callable[[dict[str, Any]], object]
    plan: Plan
    experiment: Experiment
    output: RunFolder | None
    registry: Registry
    measures: OfferedMeasures
    groups: Groups | None
    timing: bool
    has_own_splits: bool
    """Whether the user can mend the splits. A public protocol's must be run as they are."""
    _errors: dict[str, Exception] = field(default_factory=dict)
    _faces: dict[str, str] = field(default_factory=dict)

    def run(self, recipes: list[Recipe], folds_to_save: int) -> None:
        results = self.results
        for recipe in recipes:
            with self._noting_failure(recipe):
                self.experiment.check(recipe)
        runnable = [recipe for recipe in recipes if recipe.name not in self._errors]
        if runnable and self.output:
            encoders = [self.experiment.reader(recipe).encoder.built for recipe in runnable]
            trained = any(isinstance(encoder, TrainableEncoder) for encoder in encoders)
            report = expected_files(
                self.plan,
                losses=trained,
                learning=any(each.learner for each in runnable),
                sweep=any(each.sweep for each in runnable),
                groups=bool(self.groups),
                timings=self.timing,
            )
            self.output.claim([each.name for each in runnable], folds_to_save, report)
        if runnable:
            self._examine_data(runnable[0])
        for recipe in runnable:
            with self._noting_failure(recipe):
                self._add(recipe, folds_to_save)
            if results["results"]:
                self._publish()  # each time, so that a later crash loses none
        if not results["results"]:
            raise self._errors[recipes[0].name]
        for name, reason in results["skipped"].items():
            warn(f"{name} is skipped. {reason}")
        for name, reason in results["failed"].items():
            leave_out(f"{name} has no results. {reason}{self._where(name)}")

    def _publish(self) -> None:
        with uninterrupted():
            self.on_results(self.results)
            if self.output:
                self.output.write(self.results, self._faces)

    def _examine_data(self, recipe: Recipe) -> None:
        experiment, data = self.experiment, self.results["data"]
        if self.has_own_splits:  # first without the long reading, which would also fill the cache
            refuse_copies(find_copies(self.plan, experiment.stored_contents(recipe)))
        read = experiment.read(replace(recipe, max_frames=0))
        experiment.reader(recipe).warn_of_idle_flags(read)
        data["copied_sets"] = list(copies := find_copies(self.plan, contents_of(read)))
        if self.has_own_splits:
            refuse_copies(copies)
        elif copies:
            inform(
                f"{len(copies):,} test set(s) are compared with themselves or trained on, directly "
                f"or through an exact copy: {some_of(copies)}."
            )
        if not recipe.sweep:
            read = read.thinned(recipe.max_frames)
        data |= experiment.describe_data(read, bool(self.results["options"]["train"]))

    def _where(self, name: str) -> str:
        if name not in self.results["tracebacks"]:
            return ""
        place = traceback.extract_tb(self._errors[name].__traceback__)[-1]
        kept = self.output.folder.path / RESULTS if self.output else "the results"
        return f' See {place.filename}, line {place.lineno}, and "tracebacks" in {kept}.'

    @contextmanager
    def _noting_failure(self, recipe: Recipe) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # even a plugin's bug must not lose the other methods' results
            fate = "skipped" if isinstance(error, UnsuitedError) else "failed"
            reason = str(error) if isinstance(error, HermlError) else f"It raised {error!r}."
            self.results[fate][recipe.name] = reason
            self._errors.setdefault(recipe.name, error)
            if not isinstance(error, HermlError):
                self.results["tracebacks"][recipe.name] = traceback.format_exc()

    def _add(self, recipe: Recipe, folds_to_save: int) -> None:
        plan, name, results = self.plan, recipe.name, self.results
        scored, seconds = self.experiment.run(recipe)
        rows, curves, groups = assess(plan, scored, self.measures, self.groups)
        timing = self.experiment.timing(recipe) if self.timing else None
        mistakes = worst_mistakes(plan, scored)
        files = self.output.stage_scores(name, scored[:folds_to_save]) if self.output else []
        asked = {
            "max_frames": recipe.max_frames,
            "sweep": recipe.sweep,
            "groups": plain(groups),
            "timing": timing,
        }
        details = {
            "spec": recipe.spec,
            **{key: value for key, value in asked.items() if value},
            **self.experiment.reader(recipe).describe(),
            **recipe.describe(),
            "seconds": seconds,
            "folds": plain([{k: fold[k] for k in fold if k != "scores"} for fold in scored]),
            "curves": curves,
            "mistakes": plain(mistakes),
            "score_files": files,
        }
        with uninterrupted():
            results["results"] += [{"method": name, **row} for row in rows]
            results["methods"][name] = details
        results["published"] = self._published_rates()
        read = self.experiment.read(recipe)
        shown = {each["key"] for mistake in mistakes for each in mistake["sets"]}
        for key, each in zip(read.keys, read.sets, strict=True):
            if key in shown and each.frames.ndim > 2:
                self._faces.setdefault(key, face_strip(each.frames))

    def _published_rates(self) -> dict[str, Any] | None:
        """Those that may stand beside the run's own. A method that was given options has none."""
        if not self.plan.official:
            return None
        experiments = {name for fold in self.plan.folds for name in fold.tests}
        sources, rows = dict[str, None](), []
        for name, details in self.results["methods"].items():
            method = self.registry.offers["method"].get(details["spec"].lower())
            if method is None or "max_frames" in details:
                continue
            for (experiment, measure), rate in method.published.items():
                if experiment in experiments:
                    sources[method.published_in] = None
                    rows.append(
                        {"method": name, "experiment": experiment, "measure": measure, "mean": rate}
                    )
        return {"source": "; ".join(filter(None, sources)), "results": rows}
