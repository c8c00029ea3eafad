"""The choices of the self-tuned learners, made on inner folds of the training sets."""

from collections.abc import Callable, Sequence

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, InnerFold, SetModels, Supervision

from .._common.solver import Solver
from .._common.vectors import unit_rows
from .embedding import MEAN, embed, inputs_of
from .fusion_weights import fit_weights
from .joint_space import JointSpace
from .whitening import WHITENED, Whitening

SHRINKAGES = (0.9, 0.5, 0.2, 0.05, 0.005)
BOUNDS = (None, 0.3, 0.1, 0.02, 0.003)  # None: no learning
# The dissimilar bound over the similar one. The paper's, above the mean distance, inflates noise.
BOUND_RATIO = 3

# With few held-out people, chance makes a useless part look good. So every weight but the whitened
# mean's has this penalty, over the number of pairs of people that the folds compare.
_CHANCE_PENALTY = 0.03

Cosines = dict[str, Floats]


def _pairs_of_people(fold: InnerFold, people: Indices) -> int:
    """How many pairs of different people the fold's comparisons span."""
    if fold.pairs is not None:
        different = people[fold.rows][fold.pairs[~fold.same]]
        return max(1, len(np.unique(np.sort(different), axis=0)))
    count = len(np.unique(people[fold.compared]))
    return count * (count - 1) // 2


def _compared_cosines(fold: InnerFold, embedded: Floats) -> Floats:
    """From the embeddings of `fold.compared`, cosines in the shape of `fold.same`."""
    units = unit_rows(embedded)
    rows = units[: len(fold.rows)]
    cosines = rows @ (rows if fold.columns is None else units[len(fold.rows) :]).T
    return cosines if fold.pairs is None else cosines[tuple(fold.pairs.T)]


class Tuner:
    def __init__(
        self,
        models: SetModels,
        supervision: Supervision,
        folds: Sequence[InnerFold],
        whitenings: Sequence[Whitening],
        ctx: Context,
    ) -> None:
        self._whitenings = whitenings
        self._models, self._supervision, self._folds, self._ctx = models, supervision, folds, ctx

    def choose_shrinkages(self, parts: Sequence[str]) -> tuple[dict[str, float], list[Cosines]]:
        """Each part's best shrinkage when used alone, and each fold's cosines under those."""

        def try_all(number: int) -> dict[tuple[str, float], Floats]:
            fold, whitening = self._folds[number], self._whitenings[number]
            means = self._models.floats(MEAN)[fold.compared]
            return {
                (part, shrinkage): _compared_cosines(
                    fold, whitening.embedding(part, shrinkage)(means)
                )
                for part in parts
                for shrinkage in SHRINKAGES
            }

        trials = self._ctx.map_here(try_all, range(len(self._folds)))

        def loss(setting: tuple[str, float]) -> float:
            return fit_weights(self._folds, [trial[setting][None] for trial in trials])[0]

        losses = dict(zip(trials[0], self._ctx.map_here(loss, trials[0]), strict=True))
        best = {part: min(SHRINKAGES, key=lambda a: losses[part, a]) for part in parts}
        return best, [{part: trial[part, a] for part, a in best.items()} for trial in trials]

    def choose_bound(
        self,
        fixed: Sequence[Cosines],
        space_of: Callable[[SetModels, Supervision, Context], JointSpace],
        solver: Solver,
        *,
        on_one_fold: bool = False,
    ) -> tuple[float | None, dict[str, float]]:
        """The best bound for the learned parts beside the `fixed` ones, and every part's weight.

        With `on_one_fold`, the other folds try only the bound that the first one chose.
        """
        ctx, folds = self._ctx, self._folds
        judges = 1 if on_one_fold else len(folds)
        with ctx.progress("Tuning", judges * len(BOUNDS) + len(folds) - judges) as advance:

            def try_on(number: int, bounds: Sequence[float | None] = BOUNDS) -> list[Cosines]:
                fold = folds[number]
                space = space_of(self._models[fold.train], self._supervision.take(fold.train), ctx)
                held = self._models[fold.compared]
                inputs = inputs_of(space.starting, space.anchors, held, ctx)

                def try_one(bound: float | None) -> Cosines:
                    embeddings = space.starting
                    if bound is not None:
                        embeddings, _ = space.learn(bound, BOUND_RATIO * bound, solver)
                    advance(1)
                    parts = embed(embeddings, inputs, held)
                    return {n: _compared_cosines(fold, p) for n, p in parts.items()} | fixed[number]

                return ctx.map_here(try_one, bounds)

            by_bound = list(zip(*ctx.map_here(try_on, range(judges)), strict=True))
            outcomes = ctx.map_here(self._weigh, by_bound)
            best = int(np.argmin([loss for loss, _ in outcomes]))
            rest = ctx.map_here(lambda n: try_on(n, [BOUNDS[best]])[0], range(judges, len(folds)))
        return BOUNDS[best], (self._weigh([*by_bound[best], *rest]) if rest else outcomes[best])[1]

    def _weigh(self, by_fold: Sequence[Cosines]) -> tuple[float, dict[str, float]]:
        """The least loss on so many of the first folds, and its weights."""
        folds = self._folds[: len(by_fold)]
        names = [name for name in by_fold[0] if all(name in each for each in by_fold)]
        stacked = [np.array([each[name] for name in names]) for each in by_fold]
        compared = sum(_pairs_of_people(fold, self._supervision.people) for fold in folds)
        penalties = np.array([name != WHITENED for name in names]) * _CHANCE_PENALTY / compared
        loss, weights = fit_weights(folds, stacked, penalties)
        return loss, dict(zip(names, weights.tolist(), strict=True))
