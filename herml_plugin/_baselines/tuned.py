"""What the rivals' learners share: values left open by a source are chosen on inner folds."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self, TypeAlias

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Matcher,
    Metric,
    SetModels,
    State,
    Supervision,
)

from .._common.learning import require_both_kinds
from .._learners.inner_folds import InnerFold, inner_folds


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredMetric(ABC):
    """A metric whose state is its fields. One named `anchors` holds training sets' models."""

    chosen: Mapping[str, Any] = field(default_factory=dict)

    @abstractmethod
    def transform(self, models: SetModels, ctx: Context) -> SetModels: ...

    def state(self) -> State:
        return {name: v.state() if name == "anchors" else v for name, v in vars(self).items()}

    @classmethod
    def restore(cls, state: State) -> Self:
        fields: dict[str, Any] = {
            name: SetModels.restore(v) if name == "anchors" else v for name, v in state.items()
        }
        return cls(**fields)


Builder: TypeAlias = Callable[..., StoredMetric]
"""Takes one candidate of each open value, by keyword."""


class TunedLearner(ABC):
    """Each keyword holds candidates joined by +. With too little data, the first ones are used."""

    takes_pairs = False
    matcher: Matcher
    """Judges the candidates."""
    metric_type: type[StoredMetric]

    def __init__(self, **candidates: str) -> None:
        values = [map(_value, text.split("+")) for text in candidates.values()]
        self._settings = [dict(zip(candidates, each, strict=True)) for each in product(*values)]

    @abstractmethod
    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        """Do the work that all settings share."""

    def check(self, supervision: Supervision) -> None:
        require_both_kinds(supervision)

    def settings_for(self, supervision: Supervision) -> list[dict[str, Any]]:
        return self._settings

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> StoredMetric:
        self.check(supervision)
        settings, best = self.settings_for(supervision), 0
        folds: list[InnerFold] = []
        if len(settings) > 1 and supervision.has_both_kinds:
            folds = inner_folds(supervision, "auto", ctx.seed)[1]

        def merits(fold: InnerFold) -> list[float]:
            build = self.prepare(models[fold.train], supervision.take(fold.train), ctx)
            held = models[fold.compared]
            return [fold.merit(self._scores(build(**s), held, fold, ctx)) for s in settings]

        if folds:
            best = int(np.argmax(np.mean(ctx.map_here(merits, folds), axis=0)))
        return self._build(settings[best], models, supervision, ctx)

    def refit(
        self, metric: Metric, models: SetModels, supervision: Supervision, ctx: Context
    ) -> StoredMetric:
        assert isinstance(metric, StoredMetric)
        return self._build(metric.chosen, models, supervision, ctx)

    def restore(self, state: State) -> StoredMetric:
        return self.metric_type.restore(state)

    def _build(
        self, setting: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> StoredMetric:
        return replace(self.prepare(models, supervision, ctx)(**setting), chosen=setting)

    def _scores(self, metric: Metric, held: SetModels, fold: InnerFold, ctx: Context) -> Floats:
        learned, count = metric.transform(held, ctx), len(fold.rows)
        templates = self.matcher.enroll(learned if fold.columns is None else learned[count:], ctx)
        return self.matcher.score(learned[:count], templates, ctx, fold.pairs)


def _value(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text
