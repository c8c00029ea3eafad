"""Tuning: the search among a pipeline's variants, on folds held out of its training sets."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ._contracts.set_models import require_models
from ._contracts.supervision import MOST_COMPARED, SAMPLED
from .hookspecs import (
    Context,
    InnerFold,
    Metric,
    SetModels,
    Sets,
    Supervision,
    Variant,
    single_threaded_blas,
    warn,
)

if TYPE_CHECKING:
    from .pipeline import Pipeline

FitEach: TypeAlias = Callable[[Sequence[Any], SetModels, Supervision, Context], Iterable[Any]]


def _fit_each(
    learners: Sequence[Any], models: SetModels, supervision: Supervision, ctx: Context
) -> Iterable[Metric | None]:
    return (learner and learner.fit(models, supervision, ctx) for learner in learners)


@dataclass(frozen=True, eq=False)
class Search:
    """A choice to be made on training sets. The pipeline hands it to `MetricLearner.tune`."""

    pipeline: "Pipeline"
    variants: Sequence[Variant]
    """One at least. They are in the order of their candidates, and the modeler's change slowest."""
    sets: Sets | SetModels
    """The sets' vectors while a modeler is to be chosen, and otherwise their models."""
    supervision: Supervision
    ctx: Context

    def among(self, variants: Iterable[Variant]) -> "Search":
        """The same search, with only these variants."""
        return replace(self, variants=list(variants))

    def best(self, fit_each: FitEach = _fit_each) -> Variant:
        """The variant that ranks best on inner folds or, with too little data, the first.

        `fit_each(learners, models, supervision, ctx)` gives each learner's metric for one fold's
        training sets. Give your own where the learners can share work.
        """
        if len(self.variants) == 1 or not self.supervision.has_both_kinds:
            return self.variants[0]
        sample = np.arange(len(self.supervision))
        if len(sample) > MOST_COMPARED:
            sample = self.supervision.sample(SAMPLED, self.ctx.seed)
            warn(f"Settings are tuned on a sample of {len(sample):,} of the training sets.")
        supervision = self.supervision.take(sample)
        if not (folds := InnerFold.draw(supervision, "auto", self.ctx.seed)[1]):
            return self.variants[0]
        merits: list[float] = []
        for variants in _sharing("modeler", self.variants):
            models = self._models(variants[0])[sample]
            on_fold = partial(self._merits, variants, fit_each, models, supervision)
            merits.extend(np.mean(self.ctx.map_here(on_fold, folds), axis=0))
        return self.variants[int(np.argmax(merits))]

    def run(self) -> Variant:
        """The learner's choice, which by default is `best`."""
        learner = self.variants[0].learner
        return learner.tune(self) if learner else self.best()

    def _models(self, variant: Variant) -> SetModels:
        if isinstance(self.sets, SetModels):
            return self.sets
        models = variant.modeler.model(self.sets, self.ctx)
        return require_models(models, len(self.sets), "set modeler")

    def _merits(
        self,
        variants: Sequence[Variant],
        fit_each: FitEach,
        models: SetModels,
        supervision: Supervision,
        fold: InnerFold,
    ) -> list[float]:
        groups, held = _sharing("learner", variants), models[fold.compared]
        learners = [group[0].learner for group in groups]
        metrics = fit_each(learners, models[fold.train], supervision.take(fold.train), self.ctx)
        return [
            _merit(replace(self.pipeline, **variant.parts(), metric=metric), held, fold)
            for group, metric in zip(groups, metrics, strict=True)
            for variant in group
        ]


def _merit(fitted: "Pipeline", held: SetModels, fold: InnerFold) -> float:
    learned, count = fitted.transform(held), len(fold.rows)
    templates = fitted.enroll(learned if fold.columns is None else learned[count:])
    return fold.merit(fitted.match(learned[:count], templates, fold.pairs))


def _sharing(role: str, variants: Iterable[Variant]) -> list[list[Variant]]:
    """Runs of variants that have the same part in this role."""
    return [list(run) for _, run in groupby(variants, lambda each: id(getattr(each, role)))]


def variants_of(pipeline: "Pipeline") -> list[Variant]:
    """One at least. A part that was put in by `dataclasses.replace` has no candidates."""
    own = Variant(modeler=pipeline.modeler, learner=pipeline.learner, matcher=pipeline.matcher)
    variants = list(pipeline.variants) or [own]
    for role, part in own.parts().items():
        if all(getattr(variant, role) is not part for variant in variants):
            first = getattr(variants[0], role)
            variants = [v.with_part(role, part) for v in variants if getattr(v, role) is first]
    return variants


def narrowed(pipeline: "Pipeline", options: Mapping[str, Any]) -> "Pipeline":
    """With only the variants that agree with these chosen options."""
    variants = [
        variant
        for variant in variants_of(pipeline)
        if all(variant.options.get(name, value) == value for name, value in options.items())
    ]
    return replace(pipeline, **variants[0].parts(), variants=variants) if variants else pipeline


def has_modeler_to_choose(pipeline: "Pipeline") -> bool:
    return len(_sharing("modeler", variants_of(pipeline))) > 1


@single_threaded_blas()
def choose_modeler(
    pipeline: "Pipeline", vectors: Sets, supervision: Supervision, ctx: Context
) -> Mapping[str, Any]:
    """The options of the best variant. They are needed before any set can be modelled."""
    columns = {name for position in range(len(vectors)) for name in vectors.columns(position)}
    distinct = _distinct_modelers(variants_of(pipeline), columns)
    if len(distinct) == 1:
        names = ", ".join(f"modeler.{name}" for name in distinct[0][0].options_of("modeler"))
        warn(f"On these sets, all candidates for {names} are alike.")
    variants = [variant for run in distinct for variant in run]
    return Search(pipeline, variants, vectors, supervision, ctx).run().options


def _distinct_modelers(variants: list[Variant], columns: Collection[str]) -> list[list[Variant]]:
    """The variants of each modeler, but for one that would do just what an earlier one does."""
    first: dict[str, list[Variant]] = {}
    for run in _sharing("modeler", variants):
        first.setdefault(json.dumps(run[0].plain_modeler_options(columns), sort_keys=True), run)
    return list(first.values())
