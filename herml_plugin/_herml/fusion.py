"""The learner of `herml`: five parts, tuned and weighted on inner folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    ImageSet,
    Metric,
    SetModels,
    Sets,
    Supervision,
    Variant,
    warn,
)
from herml_protocols.pipeline import Search

from .._common.catalogue import MAX_SWEEPS, TOL, count_of, includes
from .._common.gaussian import GaussianModeler
from .._common.solver import Solver, convergence, warn_if_unsettled
from .._common.weighting import Weighting
from .cosine_learner import FEW_SETS, USUAL_SHRINKAGE, CosineLearner
from .embedding import MEAN, EmbeddingMetric, flat_sets, least_spread_of
from .joint_space import JointSpace, Landmarks
from .tuning import BOUND_RATIO, FOLDS_A_DRAW, Tuner
from .whitening import DISCRIMINANT, WHITENED

# Later sweeps still move the duals, but hardly any rank.
_EARLY_SWEEPS = 3
# A trial of a bound costs the cube of the sets that it learns from.
_MOST_A_TRIAL = 700

# The frames' weighting is chosen on a sample of this size.
_MOST_SETS, _MOST_FRAMES = 1000, 20
# Weights that leave a set's effective number of frames above this share are as good as equal.
_NEARLY_EQUAL = 0.98
# Folds that choose alike share their kernels, so chance must not displace the first candidate.
_LEAST_GAIN = 0.01

Loss = Callable[[SetModels, Supervision], float]


class FusionLearner(CosineLearner):
    """The whitened and discriminant means, and the statistics learned jointly by Algorithm 1."""

    _untuned_part = WHITENED

    def __init__(
        self,
        statistics: str,
        split: str,
        gamma: float,
        max_sweeps: int,
        tol: float,
        landmarks: str,
        early_stop: bool,
    ) -> None:
        super().__init__(split)
        self._statistics, self._has_mean = statistics, includes(statistics, MEAN)
        self._stops_early = early_stop and (max_sweeps, tol) == (MAX_SWEEPS.default, TOL.default)
        self._solver = Solver(gamma, _EARLY_SWEEPS if self._stops_early else max_sweeps, tol)
        self._landmarks = Landmarks.parse(landmarks)

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        super().require_room(frame_counts, dimension, ctx)
        self._landmarks.require_room(len(frame_counts), ctx, count_of(self._statistics))

    def needs_all_kernels(self, n_sets: int) -> bool:
        return not self._landmarks.among(n_sets)

    def tune(self, search: Search) -> Variant:
        """The frames' weighting is chosen by the whitened mean alone, which needs no kernel."""

        def loss_of(models: SetModels, sampled: Supervision) -> float:
            _, tuner, _ = self._tuner(models, sampled, np.arange(len(models)), search.ctx)
            kinds = [each for each in _by_kind(tuner) if each] if tuner.folds else []
            return sum(each.weigh(each.cosines({WHITENED: USUAL_SHRINKAGE}))[0] for each in kinds)

        return super().tune(with_best_weighting(search, loss_of))

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> Metric:
        if not self._is_tuned and self.needs_all_kernels(len(models)):
            models = models.with_kernels(np.arange(len(models)), ctx)
        return super().fit(models, supervision, ctx)

    def _choose(self, models: SetModels, supervision: Supervision, ctx: Context) -> None:
        self._landmarks.require_room(len(models), ctx, len(models.kernel_names))
        self._landmarks.announce(len(models))
        super()._choose(models, supervision, ctx)

    def _tuned_sets(self, n_sets: int) -> int:
        if not (count := self._landmarks.among(n_sets)):
            return n_sets
        # Two thirds of them train in each inner fold, so that all of those can be landmarks.
        return max(3 * count // 2, super()._tuned_sets(n_sets))

    def _settled(self, n_sets: int) -> dict[str, Any]:
        return {"landmarks": count} if (count := self._landmarks.among(n_sets)) else {}

    def _untuned(self, models: SetModels) -> tuple[dict[str, Any], str]:
        if self._has_mean:
            return super()._untuned(models)
        weights = dict.fromkeys((*models.kernel_names, MEAN), 1 / len(models.kernel_names))
        chosen = {"split": None, "shrinkage": {}, "bound": None, "weights": weights}
        return chosen, "the kernels' cosines, with no learning"

    def _tune(self, tuner: Tuner, n_sets: int) -> dict[str, Any]:
        parts = [DISCRIMINANT, WHITENED] if self._has_mean else []
        of_clips, of_stills = _by_kind(tuner)
        shrinkage, cosines = of_clips.choose_shrinkages(parts)
        space_of = partial(self._space, self._landmarks.among(n_sets))
        solver, judges, searcher = self._solver, FOLDS_A_DRAW, of_clips
        if self._stops_early and n_sets > FEW_SETS:  # one sweep on one fold tells the bounds apart
            solver, judges = replace(solver, max_sweeps=1), 1
            if self.needs_all_kernels(n_sets) and 2 * n_sets > FOLDS_A_DRAW * _MOST_A_TRIAL:
                searcher = of_clips.training_on(_MOST_A_TRIAL)
                warn(
                    f"The bound and weights are tuned on samples of {_MOST_A_TRIAL:,} of the "
                    "training sets. The option early_stop=false tunes on all."
                )
        bound, weights = searcher.choose_bound(cosines, space_of, solver, judges)
        chosen: dict[str, Any] = {
            "shrinkage": shrinkage,
            "bound": bound,
            "weights": _shares(weights),
        }
        reads_spread = any(weights[name] for name in weights.keys() - {MEAN, *parts})
        if parts and (of_stills or reads_spread):
            if of_stills:
                shrinkage, cosines = of_stills.choose_shrinkages(parts)
            _, weights = (of_stills or of_clips).weigh(cosines)
            chosen["stills"] = {"shrinkage": shrinkage, "weights": _shares(weights)}
        return chosen

    def _joint_parts(
        self, chosen: Mapping[str, Any], models: SetModels, supervision: Supervision, ctx: Context
    ) -> EmbeddingMetric:
        space = self._space(chosen.get("landmarks"), models, supervision, ctx)
        space.warn_of_conflicts()
        wanted = [name for name in space.starting if chosen["weights"].get(name)]
        learned, curves = space.starting, {}
        if wanted and (bound := chosen["bound"]) is not None:
            learned, result = space.learn(bound, BOUND_RATIO * bound, self._solver)
            curves = convergence(result)
            if not self._stops_early:
                warn_if_unsettled(result)
        embeddings = {name: learned[name] for name in wanted}
        anchors = space.anchors_for(embeddings)
        return EmbeddingMetric(embeddings, {}, anchors, cosine=True, curves=curves)

    def _space(
        self, landmarks: int | None, models: SetModels, supervision: Supervision, ctx: Context
    ) -> JointSpace:
        return JointSpace(
            models,
            supervision,
            ctx,
            statistics=self._statistics,
            whole_mean=True,
            landmarks=landmarks,
        )


def _by_kind(tuner: Tuner) -> tuple[Tuner, Tuner | None]:
    """Tuners for two clips, and for a clip and a still, as far as the training sets allow."""
    flat = flat_sets(tuner.models, least_spread_of(tuner.models))
    if not flat.any():
        return tuner, None
    return tuner.between(~flat, ~flat) or tuner, tuner.between(~flat, flat)


def _shares(weights: Mapping[str, float]) -> dict[str, float]:
    """Where no part helps, the whitened mean takes all the weight, or else all parts share it."""
    if not any(weights.values()):
        weights = {name: float(name == WHITENED or WHITENED not in weights) for name in weights}
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


def with_best_weighting(search: Search, loss_of: Loss) -> Search:
    """With only the variants whose weighting has the least loss, where there is one to choose."""
    name = "modeler.weighting"
    modelers = {
        variant.options[name]: variant.modeler
        for variant in search.variants
        if name in variant.options and isinstance(variant.modeler, GaussianModeler)
    }
    if len(modelers) < 2 or isinstance(search.sets, SetModels):
        return search
    rivals = list(modelers.values())
    best = list(modelers)[_least_loss(rivals, search.sets, search.supervision, loss_of, search.ctx)]
    return search.among(each for each in search.variants if each.options[name] == best)


def _least_loss(
    modelers: Sequence[GaussianModeler],
    sets: Sets,
    supervision: Supervision,
    loss_of: Loss,
    ctx: Context,
) -> int:
    """The position of the modeler whose means and scatters have the least loss, on a sample."""
    if not supervision.has_both_kinds:
        return 0
    sample = supervision.sample(_MOST_SETS, ctx.seed)
    thinned = Sets([_thinned(sets, position) for position in sample])
    columns = {name for position in sample for name in sets.columns(position)}
    plain = [each.plainer_options(columns).get("weighting", each.weighting) for each in modelers]
    counts = {each: _effective_counts(Weighting.parse(each), thinned) for each in set(plain)}
    rivals = [n for n, each in enumerate(plain) if _differ(counts[each], counts[plain[0]])]
    if not rivals:
        return 0

    def loss(number: int) -> float:
        moments = replace(modelers[number], statistics="mean", max_components=1)
        return loss_of(moments.model(thinned, ctx), supervision.take(sample))

    losses = {0: (1 - _LEAST_GAIN) * loss(0)} | {number: loss(number) for number in rivals}
    return min(losses, key=losses.__getitem__)


def _thinned(sets: Sets, position: int) -> ImageSet:
    whole = ImageSet(sets[position], **sets.columns(position))
    if len(whole) <= _MOST_FRAMES:
        return whole
    # Spread evenly in order of length, so that the order of the frames plays no part.
    order = np.argsort(np.linalg.norm(whole.frames, axis=1), kind="stable")
    return whole.take(
        order[((np.arange(_MOST_FRAMES) + 0.5) * len(whole) / _MOST_FRAMES).astype(int)]
    )


def _effective_counts(weighting: Weighting, sets: Sets) -> Floats:
    return np.array(
        [weighting(frames, sets.columns(i)).effective_count for i, frames in enumerate(sets)]
    )


def _differ(counts: Floats, others: Floats) -> bool:
    return bool(np.mean(np.minimum(counts / others, others / counts)) < _NEARLY_EQUAL)
