"""The methods of one run, each tried in turn, with the results kept up to date."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from .._evaluation.assessment import OfferedMeasures, assess
from .._evaluation.errors import Groups, face_strip, worst_mistakes
from .._evaluation.experiment import Experiment
from .._evaluation.leaks import contents_of, find_copies, refuse_copies
from .._evaluation.plain import plain
from .._evaluation.results import RESULTS, RunFolder
from .._plugins.recipes import Recipe
from .._plugins.registry import Registry
from .._report import expected_files
from .._runtime.messages import inform, leave_out, some_of
from .._runtime.threads import uninterrupted
from ..hookspecs import HermlError, Plan, TrainableEncoder, UnsuitedError, warn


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
