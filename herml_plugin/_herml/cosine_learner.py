"""The base of the learners that tune a weighted sum of cosines."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    InnerFold,
    Metric,
    SelfTuningLearner,
    SetModels,
    Supervision,
    warn,
)

from .._common.learning import Learner
from .embedding import MEAN, EmbeddingMetric
from .landmarks import MOST_EXACT
from .tuning import Tuner
from .whitening import Whitening, Whitenings, require_room_for_whitening

_UNTUNED_SHRINKAGE = 0.5
_SAMPLED_SETS = 1500


class CosineLearner(Learner, SelfTuningLearner):
    """Learns a weighted sum of cosines, whose parts and weights are chosen on inner folds."""

    takes_pairs = True
    metric_type = EmbeddingMetric
    _untuned_part: str

    def __init__(self, split: str) -> None:
        self._split = split

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        require_room_for_whitening(dimension, ctx)

    def needs_all_kernels(self, n_sets: int) -> bool:
        return False

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        self.check(supervision)
        require_room_for_whitening(models.floats(MEAN).shape[1], ctx)
        sample = supervision.sample(self._tuned_sets(len(models)), ctx.seed)
        split, folds = InnerFold.draw(supervision.take(sample), self._split, ctx.seed)
        # Whitening is cheap, so each inner fold's learns from all that the fold does not hold out.
        owners = supervision.people if split == "person" else np.arange(len(models))
        rests = [np.flatnonzero(~np.isin(owners, owners[sample[fold.rows]])) for fold in folds]
        whitenings = Whitenings(models, supervision, rests, ctx)
        if self.needs_all_kernels(len(models)):
            models = models.with_kernels(np.arange(len(models)), ctx)
        if folds:
            if self._split not in ("auto", split):
                warn(f"There is too little data to hold out by {self._split}; tuning by {split}.")
            by_fold = ctx.map_here(whitenings.of, rests)
            tuner = Tuner(models[sample], supervision.take(sample), folds, by_fold, ctx)
            chosen = {"split": split, **self._tune(tuner, len(models))}
            if len(sample) < len(models):
                warn(f"Settings are tuned on a sample of {len(sample):,} of the training sets.")
        else:
            chosen, fallback = self._untuned(models)
            need = "6 people or 3 sets a person"
            if supervision.pairs is not None:
                need = "both kinds of pair within each third of the people"
            warn(
                f"There is too little training data to tune on, which takes {need}. "
                f"Using {fallback}."
            )
        chosen |= self._settled(len(models))
        return self._build(chosen, models, supervision, whitenings.of(), ctx)

    def refit(
        self, metric: Metric, models: SetModels, supervision: Supervision, ctx: Context
    ) -> EmbeddingMetric:
        assert isinstance(metric, EmbeddingMetric)
        whitening = Whitenings(models, supervision, [], ctx).of()
        return self._build(metric.chosen, models, supervision, whitening, ctx)

    def _tuned_sets(self, n_sets: int) -> int:
        """How many of so many training sets are dealt into the inner folds."""
        return n_sets if n_sets <= MOST_EXACT else _SAMPLED_SETS

    def _settled(self, n_sets: int) -> dict[str, Any]:
        """What the number of sets decides, and `refit` must keep."""
        return {}

    def _untuned(self, models: SetModels) -> tuple[dict[str, Any], str]:
        """What to use with too little data, and the same in words."""
        part = self._untuned_part
        chosen = {"split": None, "shrinkage": {part: _UNTUNED_SHRINKAGE}, "weights": {part: 1.0}}
        return chosen, f"the {part} mean at shrinkage {_UNTUNED_SHRINKAGE}"

    @abstractmethod
    def _tune(self, tuner: Tuner, n_sets: int) -> dict[str, Any]:
        """The shrinkages, weights and any bound that do best on the inner folds."""

    def _build(
        self,
        chosen: Mapping[str, Any],
        models: SetModels,
        supervision: Supervision,
        whitening: Whitening,
        ctx: Context,
    ) -> EmbeddingMetric:
        weights = chosen["weights"]
        joint = self._joint_parts(chosen, models, supervision, ctx)
        means = {
            part: whitening.embedding(part, shrinkage)
            for part, shrinkage in chosen["shrinkage"].items()
            if weights[part]
        }
        return replace(
            joint, embeddings={**joint.embeddings, **means}, weights=weights, chosen=chosen
        )

    def _joint_parts(
        self, chosen: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> EmbeddingMetric:
        """The embeddings that Algorithm 1 gives, as yet without weights."""
        return EmbeddingMetric({}, {}, None, cosine=True)
