"""The learners that tune a weighted sum of cosines: their base, and shrinkage LDA."""

import hashlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Indices, InnerFold, SetModels, Supervision, warn

from .._common.learning import SelfTunedLearner
from .embedding import MEAN, EmbeddingMetric, least_spread_of
from .joint_space import MOST_EXACT
from .tuning import Tuner
from .whitening import DISCRIMINANT, Whitenings, require_room_for_whitening

USUAL_SHRINKAGE = 0.5
_SAMPLED_SETS = 1500
# With few sets, one draw of inner folds leaves too much to chance, and more draws are cheap.
FEW_SETS, _FEW_DIMENSIONS, _DRAWS_FOR_FEW = 600, 1024, 3
_FEWEST_SETS, _FEWEST_DIMENSIONS, _DRAWS_FOR_FEWEST = 200, 256, 9


class CosineLearner(SelfTunedLearner):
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

    def _choose(self, models: SetModels, supervision: Supervision, ctx: Context) -> None:
        sample = supervision.sample(self._tuned_sets(len(models)), ctx.seed)
        split, tuner, whitenings = self._tuner(models, supervision, sample, ctx)
        if tuner.folds:
            if self._split not in ("auto", split):
                warn(f"There is too little data to hold out by {self._split}; tuning by {split}.")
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
        self._chosen = chosen | self._settled(len(models))
        # The host fits on all the sets, and sets a threshold on the same three folds.
        self._whitenings = {_digest(models, supervision): whitenings.of()} | {
            _digest(models[rest], supervision.take(rest)): whitening
            for rest, whitening in zip(whitenings.subsets, tuner.whitenings, strict=False)
        }

    def _tuner(
        self, models: SetModels, supervision: Supervision, sample: Indices, ctx: Context
    ) -> tuple[str, Tuner, Whitenings]:
        """The kind of split, a tuner on the sample, and the whitenings of its first draw."""
        dimension, sampled = models.floats(MEAN).shape[1], supervision.take(sample)
        require_room_for_whitening(dimension, ctx)

        def draw(number: int) -> tuple[str, list[InnerFold], Whitenings]:
            split, folds = InnerFold.draw(sampled, self._split, ctx.seed + (number << 32))
            # Whitening is cheap, so each fold's learns from all that the fold does not hold out.
            owners = supervision.people if split == "person" else np.arange(len(models))
            rests = [np.flatnonzero(~np.isin(owners, owners[sample[f.rows]])) for f in folds]
            return split, folds, Whitenings(models, supervision, rests, ctx)

        split, folds, first = draw(0)
        by_fold = ctx.map_here(first.of, first.subsets)
        draws = _draws(len(models), dimension) if folds else 1
        for _, more, whitenings in map(draw, range(1, draws)):
            folds += more
            by_fold += ctx.map_here(whitenings.of, whitenings.subsets)
        return split, Tuner(models[sample], sampled, folds, by_fold, ctx), first

    def _tuned_sets(self, n_sets: int) -> int:
        """How many of so many training sets are dealt into the inner folds."""
        return n_sets if n_sets <= MOST_EXACT else _SAMPLED_SETS

    def _settled(self, n_sets: int) -> dict[str, Any]:
        """What the number of sets decides, which a fit on fewer must keep."""
        return {}

    def _untuned(self, models: SetModels) -> tuple[dict[str, Any], str]:
        """What to use with too little data, and the same in words."""
        part = self._untuned_part
        chosen = {"split": None, "shrinkage": {part: USUAL_SHRINKAGE}, "weights": {part: 1.0}}
        return chosen, f"the {part} mean at shrinkage {USUAL_SHRINKAGE}"

    @abstractmethod
    def _tune(self, tuner: Tuner, n_sets: int) -> dict[str, Any]:
        """The shrinkages, weights and any bound that do best on the inner folds."""

    def _learn(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        chosen, known = self._chosen, self._whitenings.get(_digest(models, supervision))
        whitening = known or Whitenings(models, supervision, [], ctx).of()
        least_spread = least_spread_of(models)

        def with_means(metric: EmbeddingMetric, setting: Mapping[str, Any]) -> EmbeddingMetric:
            means = {
                part: replace(whitening.embedding(part, shrinkage), least_spread=least_spread)
                for part, shrinkage in setting["shrinkage"].items()
                if setting["weights"][part]
            }
            embeddings = {**metric.embeddings, **means}
            return replace(metric, embeddings=embeddings, weights=setting["weights"])

        metric = with_means(self._joint_parts(chosen, models, supervision, ctx), chosen)
        stills = with_means(_NO_PARTS, chosen["stills"]) if "stills" in chosen else None
        return replace(metric, chosen=chosen, stills=stills)

    def _joint_parts(
        self, chosen: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> EmbeddingMetric:
        """The embeddings that Algorithm 1 gives, as yet without weights."""
        return _NO_PARTS


_NO_PARTS = EmbeddingMetric({}, {}, None, cosine=True)


def _draws(n_sets: int, dimension: int) -> int:
    if n_sets <= _FEWEST_SETS and dimension <= _FEWEST_DIMENSIONS:
        return _DRAWS_FOR_FEWEST
    return _DRAWS_FOR_FEW if n_sets <= FEW_SETS and dimension <= _FEW_DIMENSIONS else 1


def _digest(models: SetModels, supervision: Supervision) -> str:
    spreads = [models.floats("variances").stacked()] if "variances" in models else []
    arrays = models.floats(MEAN), *spreads, supervision.people
    return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()


class DiscriminantLearner(CosineLearner):
    """Shrinkage LDA on frames, applied to set means."""

    _untuned_part = DISCRIMINANT

    def _tune(self, tuner: Tuner, n_sets: int) -> dict[str, Any]:
        shrinkage, _ = tuner.choose_shrinkages([DISCRIMINANT])
        return {"shrinkage": shrinkage, "weights": {DISCRIMINANT: 1.0}}
