"""The bases of all learners, and of the metrics that they store."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self, TypeAlias, cast

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    HermlError,
    Matcher,
    Metric,
    MetricLearner,
    SelfTuningLearner,
    SetModels,
    State,
    Supervision,
    require_memory,
)
from herml_protocols.pipeline import Pipeline

from .mean import MeanModeler


def require_both_kinds(supervision: Supervision) -> None:
    """Refuse training sets that lack genuine or impostor pairs, and name a way out."""
    try:
        supervision.require_both_kinds()
    except HermlError as error:
        raise HermlError(f"{error} The methods mean-cosine and msm need no training.") from None


def require_room_to_learn(
    n_sets: int, n_kernels: int, ctx: Context, remedy: str = "Train on fewer sets"
) -> None:
    # Each statistic has its kernel, basis, coordinates and Gram matrix, and working copies.
    size = 8 * 8.0 * max(1, n_kernels) * n_sets**2
    require_memory(ctx, size, f"Learning from {n_sets:,} sets", remedy)


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredMetric(Metric):
    """A metric whose state is its fields. One named `anchors` holds training sets' models."""

    chosen: Mapping[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For the report alone, so they are not stored."""

    def state(self) -> State:
        stored = {name: value for name, value in vars(self).items() if name != "curves"}
        return {name: v.state() if isinstance(v, SetModels) else v for name, v in stored.items()}

    @classmethod
    def restore(cls, state: State) -> Self:
        fields: dict[str, Any] = {
            name: SetModels.restore(v) if name == "anchors" and v is not None else v
            for name, v in state.items()
        }
        try:
            return cls(**fields)
        except TypeError as error:
            raise HermlError(f"The stored metric is damaged: {error}.") from None


MetricBuilder: TypeAlias = Callable[..., StoredMetric]
"""Takes one candidate of each open value, by keyword."""


Candidates: TypeAlias = Sequence[Any]


class Learner(MetricLearner):
    """Needs genuine and impostor pairs, and learns a `metric_type`."""

    metric_type: type[StoredMetric]

    def check(self, supervision: Supervision) -> None:
        require_both_kinds(supervision)

    def restore(self, state: State) -> StoredMetric:
        return self.metric_type.restore(state)


class TunedLearner(Learner, SelfTuningLearner):
    """Each keyword holds the candidates of an option, among which the pipeline chooses."""

    matcher: Matcher
    """Judges the candidates when `fit` is called directly, with no pipeline."""

    def __init__(self, **candidates: Candidates) -> None:
        combinations = product(*candidates.values())
        self._settings = [dict(zip(candidates, each, strict=True)) for each in combinations]

    @abstractmethod
    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        """Do the work that all settings share."""

    def candidate_settings(self, supervision: Supervision) -> list[dict[str, Any]]:
        return self._settings

    def prepare_fits(
        self, models: SetModels, supervision: Supervision, ctx: Context
    ) -> MetricBuilder:
        build = self._prepare(models, supervision, ctx)
        return lambda **setting: replace(build(**setting), chosen=setting)

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> Metric:
        # Any modeler will do, since the sets are modelled already.
        pipeline = Pipeline(modeler=MeanModeler(), learner=self, matcher=self.matcher, ctx=ctx)
        return cast(Metric, pipeline.fit(models, supervision).metric)

    def refit(
        self, metric: Metric, models: SetModels, supervision: Supervision, ctx: Context
    ) -> Metric:
        return self.prepare_fits(models, supervision, ctx)(**metric.chosen or {})


class KernelLearner(TunedLearner):
    """Holds matrices of the training sets by themselves."""

    n_kernels = 1

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        require_room_to_learn(len(frame_counts), self.n_kernels, ctx)

    def prepare_fits(
        self, models: SetModels, supervision: Supervision, ctx: Context
    ) -> MetricBuilder:
        require_room_to_learn(len(models), self.n_kernels, ctx)
        return super().prepare_fits(models, supervision, ctx)


@dataclass(frozen=True, eq=False)
class Setting(StoredMetric):
    """Hands the matcher one value, as a field."""

    name: str
    value: float

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        return models.with_fields({self.name: np.full(len(models), self.value)})


class SettingLearner(TunedLearner):
    takes_pairs = True
    metric_type = Setting

    def check(self, supervision: Supervision) -> None:
        """Any training sets will do, or none."""
