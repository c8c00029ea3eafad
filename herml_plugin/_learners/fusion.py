"""The self-tuned learners: `herml`'s weighted sum of cosines, and its discriminant part alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Metric, SetModels, Supervision, warn

from .._catalogue import includes
from .._common.learning import require_both_kinds
from .embedding import MEAN, Embedding, EmbeddingMetric
from .inner_folds import inner_folds
from .joint_space import JointSpace, require_room_to_learn
from .solver import Solver, warn_if_unsettled
from .tuning import BOUND_RATIO, Tuner
from .whitening import DISCRIMINANT, WHITENED, Whitening, Whitenings, require_room_for_whitening

_UNTUNED_SHRINKAGE = 0.5
# The means keep at least this share of the weight, since they alone describe a flat set.
_LEAST_MEAN_SHARE = 1e-3


class DiscriminantLearner:
    """Shrinkage LDA on frames, applied to set means."""

    takes_pairs = True
    check = staticmethod(require_both_kinds)
    restore = staticmethod(EmbeddingMetric.restore)
    _untuned_part = DISCRIMINANT

    def __init__(self, split: str) -> None:
        self._split = split

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        require_room_for_whitening(dimension, ctx)

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        require_both_kinds(supervision)
        require_room_for_whitening(models.floats(MEAN).shape[1], ctx)
        models = models.with_kernels(np.arange(len(models)), ctx)
        split, folds = inner_folds(supervision, self._split, ctx.seed)
        whitenings = Whitenings(models, supervision, [fold.train for fold in folds], ctx)
        if folds:
            if self._split not in ("auto", split):
                warn(f"There is too little data to hold out by {self._split}; tuning by {split}.")
            tuner = Tuner(models, supervision, folds, whitenings, ctx)
            chosen = {"split": split, **self._tune(tuner)}
        else:
            chosen, fallback = self._untuned(models)
            need = "6 people or 3 sets a person"
            if supervision.pairs is not None:
                need = "both kinds of pair within each third of the people"
            warn(
                f"There is too little training data to tune on, which takes {need}. "
                f"Using {fallback}."
            )
        return self._build(chosen, models, supervision, whitenings.of(), ctx)

    def refit(
        self, metric: Metric, models: SetModels, supervision: Supervision, ctx: Context
    ) -> EmbeddingMetric:
        assert isinstance(metric, EmbeddingMetric)
        whitening = Whitenings(models, supervision, [], ctx).of()
        return self._build(metric.chosen, models, supervision, whitening, ctx)

    def _untuned(self, models: SetModels) -> tuple[dict[str, Any], str]:
        """What to use with too little data, and the same in words."""
        part = self._untuned_part
        chosen = {"split": None, "shrinkage": {part: _UNTUNED_SHRINKAGE}, "weights": {part: 1.0}}
        return chosen, f"the {part} mean at shrinkage {_UNTUNED_SHRINKAGE}"

    def _tune(self, tuner: Tuner) -> dict[str, Any]:
        shrinkage, _ = tuner.choose_shrinkages([DISCRIMINANT])
        return {"shrinkage": shrinkage, "weights": {DISCRIMINANT: 1.0}}

    def _build(
        self,
        chosen: Mapping[str, Any],
        models: SetModels,
        supervision: Supervision,
        whitening: Whitening,
        ctx: Context,
    ) -> EmbeddingMetric:
        weights = chosen["weights"]
        embeddings, anchors = self._joint_parts(chosen, models, supervision, ctx)
        embeddings |= {
            part: whitening.embedding(part, shrinkage)
            for part, shrinkage in chosen["shrinkage"].items()
            if weights[part]
        }
        return EmbeddingMetric(embeddings, weights, anchors, cosine=True, chosen=chosen)

    def _joint_parts(
        self, chosen: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> tuple[dict[str, Embedding], SetModels | None]:
        """The embeddings that Algorithm 1 gives, and the training statistics that they read."""
        return {}, None


class FusionLearner(DiscriminantLearner):
    """Adds the whitened mean, and the statistics learned jointly by Algorithm 1."""

    _untuned_part = WHITENED

    def __init__(
        self, statistics: str, split: str, gamma: float, max_sweeps: int, tol: float
    ) -> None:
        super().__init__(split)
        self._statistics, self._has_mean = statistics, includes(statistics, MEAN)
        self._solver = Solver(gamma, max_sweeps, tol)

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        require_room_to_learn(models, ctx)
        return super().fit(models, supervision, ctx)

    def _untuned(self, models: SetModels) -> tuple[dict[str, Any], str]:
        if self._has_mean:
            return super()._untuned(models)
        weights = dict.fromkeys((*models.kernel_names, MEAN), 1 / len(models.kernel_names))
        chosen = {"split": None, "shrinkage": {}, "bound": None, "weights": weights}
        return chosen, "the kernels' cosines, with no learning"

    def _tune(self, tuner: Tuner) -> dict[str, Any]:
        parts = [WHITENED, DISCRIMINANT] if self._has_mean else []
        shrinkage, cosines = tuner.choose_shrinkages(parts)
        bound, weights = tuner.choose_bound(cosines, self._statistics, self._solver)
        if self._has_mean:
            of_means = sum(weights.get(name, 0.0) for name in (MEAN, WHITENED, DISCRIMINANT))
            least = _LEAST_MEAN_SHARE * (sum(weights.values()) or 1)
            weights[WHITENED] += max(0.0, least - of_means)
        elif not any(weights.values()):
            weights = dict.fromkeys(weights, 1.0)
        total = sum(weights.values())
        shares = {name: weight / total for name, weight in weights.items()}
        return {"shrinkage": shrinkage, "bound": bound, "weights": shares}

    def _joint_parts(
        self, chosen: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> tuple[dict[str, Embedding], SetModels | None]:
        space = JointSpace(models, supervision, ctx, statistics=self._statistics, whole_mean=True)
        space.warn_of_conflicts()
        wanted = [name for name in space.starting if chosen["weights"].get(name)]
        learned = space.starting
        if wanted and (bound := chosen["bound"]) is not None:
            learned, result = space.learn(bound, BOUND_RATIO * bound, self._solver)
            warn_if_unsettled(result)
        embeddings = {name: learned[name] for name in wanted}
        return embeddings, space.anchors_for(embeddings)
