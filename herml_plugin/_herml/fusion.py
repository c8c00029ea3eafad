"""The learner of `herml`: five parts, tuned and weighted on inner folds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from herml_protocols.hookspecs import Context, SetModels, Supervision

from .._common.catalogue import MAX_SWEEPS, TOL, count_of, includes
from .._common.solver import Solver, convergence, warn_if_unsettled
from .cosine_learner import CosineLearner
from .embedding import MEAN, EmbeddingMetric
from .joint_space import JointSpace
from .landmarks import Landmarks
from .tuning import BOUND_RATIO, Tuner
from .whitening import DISCRIMINANT, WHITENED

# The means keep at least this share of the weight, since they alone describe a flat set.
_LEAST_MEAN_SHARE = 1e-3
# Later sweeps still move the duals, but hardly any rank.
_EARLY_SWEEPS = 3
# With more sets, one sweep on one inner fold tells the bounds apart.
_MOST_SEARCHED_IN_FULL = 600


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

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        self._landmarks.require_room(len(models), ctx, len(models.kernel_names))
        self._landmarks.announce(len(models))
        return super().fit(models, supervision, ctx)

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
        parts = [WHITENED, DISCRIMINANT] if self._has_mean else []
        shrinkage, cosines = tuner.choose_shrinkages(parts)
        space_of = partial(self._space, self._landmarks.among(n_sets))
        is_brief = self._stops_early and n_sets > _MOST_SEARCHED_IN_FULL
        solver = replace(self._solver, max_sweeps=1) if is_brief else self._solver
        bound, weights = tuner.choose_bound(cosines, space_of, solver, on_one_fold=is_brief)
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
