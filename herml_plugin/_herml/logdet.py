"""The paper's learner: fixed bounds, and the learned distances averaged."""

from collections.abc import Sequence

from herml_protocols.hookspecs import Context, HermlError, SetModels, Supervision

from .._common.catalogue import count_of
from .._common.learning import SelfTunedLearner
from .._common.solver import Solver, convergence, warn_if_unsettled
from .embedding import EmbeddingMetric
from .joint_space import JointSpace, Landmarks

# rho - zeta tau can be negative, and a bound must be positive.
_SMALLEST_BOUND = 0.01


class LogDetLearner(SelfTunedLearner):
    takes_pairs = True
    metric_type = EmbeddingMetric

    def __init__(
        self,
        statistics: str,
        zeta: float,
        prior: str,
        gamma: float,
        max_sweeps: int,
        tol: float,
        landmarks: str,
    ) -> None:
        self._statistics = statistics
        self._zeta = zeta
        self._prior = prior
        self._solver = Solver(gamma, max_sweeps, tol)
        self._landmarks = Landmarks.parse(landmarks)

    def check(self, supervision: Supervision) -> None:
        super().check(supervision)
        # A landmark keeps all of its length, and other sets only part of theirs.
        if supervision.same_people and self._landmarks.among(len(supervision)):
            raise HermlError(
                "The paper's learner cannot use landmarks where training sets may be enrolled: a "
                "landmark lies further from every probe than other sets do. Write landmarks=all, "
                "or use the method herml."
            )

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        self._landmarks.require_room(len(frame_counts), ctx, count_of(self._statistics))

    def needs_all_kernels(self, n_sets: int) -> bool:
        return not self._landmarks.among(n_sets)

    def _choose(self, models: SetModels, supervision: Supervision, ctx: Context) -> None:
        self._landmarks.announce(len(models))
        self._n_landmarks = self._landmarks.among(len(models))

    def _learn(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        landmarks = self._n_landmarks
        self._landmarks.require_room(len(models), ctx, len(models.kernel_names))
        space = JointSpace(
            models,
            supervision,
            ctx,
            statistics=self._statistics,
            prior=self._prior,
            landmarks=landmarks,
        )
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
            curves=convergence(result),
            chosen={"bounds": list(bounds), "sweeps": result.n_sweeps}
            | ({"landmarks": landmarks} if landmarks else {}),
        )
