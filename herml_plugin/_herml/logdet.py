"""The paper's learner: fixed bounds, and the learned distances averaged."""

from herml_protocols.hookspecs import Context, SetModels, Supervision

from .._common.learning import Learner, require_room_to_learn
from .._common.solver import Solver, warn_if_unsettled
from .embedding import EmbeddingMetric
from .joint_space import JointSpace

# rho - zeta tau can be negative, and a bound must be positive.
_SMALLEST_BOUND = 0.01


class LogDetLearner(Learner):
    takes_pairs = True
    metric_type = EmbeddingMetric

    def __init__(
        self, statistics: str, zeta: float, prior: str, gamma: float, max_sweeps: int, tol: float
    ) -> None:
        self._statistics = statistics
        self._zeta = zeta
        self._prior = prior
        self._solver = Solver(gamma, max_sweeps, tol)

    def fit(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        self.check(supervision)
        require_room_to_learn(models, ctx)
        space = JointSpace(models, supervision, ctx, statistics=self._statistics, prior=self._prior)
        space.warn_of_conflicts()
        distances = space.starting_distances()
        rho, margin = float(distances.mean()), self._zeta * float(distances.std())
        bounds = max(rho - margin, _SMALLEST_BOUND * rho), rho + margin
        embeddings, result = space.learn(*bounds, self._solver)
        warn_if_unsettled(result)
        return EmbeddingMetric(
            embeddings,
            weights=dict.fromkeys(embeddings, 1 / len(embeddings)),
            anchors=space.anchors_for(embeddings),
            cosine=False,
            chosen={"bounds": list(bounds), "sweeps": result.n_sweeps},
        )
