"""The learner of `herml`: five parts, tuned and weighted on inner folds."""

from collections.abc import Mapping
from typing import Any

from herml_protocols.hookspecs import Context, SetModels, Supervision

from .._common.catalogue import includes
from .._common.learning import require_room_to_learn
from .._common.solver import Solver, warn_if_unsettled
from .cosine_learner import CosineLearner
from .embedding import MEAN, Embedding, EmbeddingMetric
from .joint_space import JointSpace
from .tuning import BOUND_RATIO, Tuner
from .whitening import DISCRIMINANT, WHITENED

# The means keep at least this share of the weight, since they alone describe a flat set.
_LEAST_MEAN_SHARE = 1e-3


class FusionLearner(CosineLearner):
    """The whitened and discriminant means, and the statistics learned jointly by Algorithm 1."""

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
