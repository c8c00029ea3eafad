"""The paper's learner: fixed bounds, and the learned distances averaged."""

from collections.abc import Sequence

from herml_protocols.hookspecs import Context, HermlError, SetModels, Supervision, warn

from .._common.catalogue import count_of
from .._common.learning import SelfTunedLearner
from .._common.solver import Solver, convergence, warn_if_unsettled
from .embedding import EmbeddingMetric
from .joint_space import JointSpace, Landmarks

# rho - zeta tau can be negative, and a bound must be positive.
_SMALLEST_BOUND = 0.01
MOST_WITH_ALL_PAIRS = 2000  # sets; COX trains on 900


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
        self._require_room(len(frame_counts), count_of(self._statistics), ctx)

    def _require_room(self, n_sets: int, n_kernels: int, ctx: Context) -> None:
        copies = 2 if self._affords_all_pairs(n_sets) else 1  # Newton's method holds more matrices
        self._landmarks.require_room(n_sets, ctx, copies * n_kernels)

    def _affords_all_pairs(self, n_sets: int) -> bool:
        return n_sets <= MOST_WITH_ALL_PAIRS and not self._landmarks.among(n_sets)

    def needs_all_kernels(self, n_sets: int) -> bool:
        return not self._landmarks.among(n_sets)

    def _choose(self, models: SetModels, supervision: Supervision, ctx: Context) -> None:
        self._landmarks.announce(len(models))
        self._n_landmarks = self._landmarks.among(len(models))
        self._pairs = "all" if self._affords_all_pairs(len(models)) else "sampled"
        if supervision.pairs is not None:
            self._pairs = "listed"
        elif self._pairs == "sampled" and not self._n_landmarks:
            warn(
                f"The paper constrains every pair of training sets. Above {MOST_WITH_ALL_PAIRS:,} "
                f"sets, as with these {len(models):,}, a sample is constrained, which can cost "
                "several points of accuracy."
            )

    def _learn(self, models: SetModels, supervision: Supervision, ctx: Context) -> EmbeddingMetric:
        landmarks = self._n_landmarks
        self._require_room(len(models), len(models.kernel_names), ctx)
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
        learn = space.learn_from_all_pairs if self._pairs == "all" else space.learn
        embeddings, result = learn(*bounds, self._solver)
        warn_if_unsettled(result)
        return EmbeddingMetric(
            embeddings,
            weights=dict.fromkeys(embeddings, 1 / len(embeddings)),
            anchors=space.anchors_for(embeddings),
            cosine=False,
            curves=convergence(result),
            chosen={"bounds": list(bounds), "sweeps": result.n_sweeps, "pairs": self._pairs}
            | ({"landmarks": landmarks} if landmarks else {}),
        )
