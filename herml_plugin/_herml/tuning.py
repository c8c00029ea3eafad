"""The shrinkages, bound and weights of the parts' cosines, chosen on inner folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from herml_protocols.hookspecs import (
    Array,
    Context,
    Floats,
    Indices,
    InnerFold,
    Mask,
    SetModels,
    Supervision,
)

from .._common.solver import Solver
from .._common.vectors import unit_rows
from .embedding import MEAN, embed, inputs_of
from .joint_space import JointSpace
from .whitening import WHITENED, Whitening

SHRINKAGES = (0.9, 0.7, 0.5, 0.35, 0.2, 0.1, 0.05, 0.02, 0.005)
BOUNDS = (None, 0.3, 0.1, 0.02, 0.003)  # None: no learning
# The dissimilar bound over the similar one. The paper's, above the mean distance, inflates noise.
BOUND_RATIO = 3
FOLDS_A_DRAW = 3
_MOST_JOINT_FOLDS = 3 * FOLDS_A_DRAW  # further draws serve only the means, which are cheap

# With few held-out people, chance makes a useless part look good. So every weight but the whitened
# mean's has this penalty, over the number of pairs of people that one draw of folds compares.
_CHANCE_PENALTY = 0.03
# Each fold must keep so many sets with a genuine comparison, for one kind to be tuned by itself.
_FEWEST_OF_A_KIND = 3

# Where the search for the weights starts, and the penalty on every weight.
_START, _DECAY = 3.0, 1e-4

Cosines = dict[str, Floats]
Loss = Callable[[Floats], tuple[float, Floats]]


@dataclass(frozen=True, eq=False)
class Tuner:
    models: SetModels
    supervision: Supervision
    folds: Sequence[InnerFold]
    """One or more draws of three."""
    whitenings: Sequence[Whitening]
    """Each fold's."""
    ctx: Context

    def between(self, first: Mask, second: Mask) -> Self | None:
        """One that compares only a `first` set with a `second`, if there are enough of those."""
        folds = [_narrowed(fold, first, second) for fold in self.folds]
        return replace(self, folds=folds) if all(map(_can_judge, folds)) else None

    def training_on(self, count: int) -> Self:
        """One whose folds learn the joint parts from a sample of their training sets."""

        def sampled(train: Indices) -> Indices:
            return train[self.supervision.take(train).sample(count, self.ctx.seed)]

        return replace(self, folds=[replace(f, train=sampled(f.train)) for f in self.folds])

    def choose_shrinkages(self, parts: Sequence[str]) -> tuple[dict[str, float], list[Cosines]]:
        """Each part's best shrinkage beside the parts before it, and each fold's cosines."""
        shrinkages, fixed = {}, [Cosines() for _ in self.folds]
        for part in parts:
            shrinkages[part], fixed = self._best_beside(fixed, part)
        return shrinkages, fixed

    def _best_beside(self, fixed: Sequence[Cosines], part: str) -> tuple[float, list[Cosines]]:
        def trial(place: int) -> tuple[float, list[Cosines]]:
            own = self.cosines({part: SHRINKAGES[place]})
            cosines = [others | each for others, each in zip(fixed, own, strict=True)]
            return self.weigh(cosines)[0], cosines

        # The loss is smooth in the shrinkage, so walk downhill from the middle.
        middle = place = len(SHRINKAGES) // 2
        best = trial(place)
        for step, end in ((-1, 0), (1, len(SHRINKAGES) - 1)):
            while place != end and (following := trial(place + step))[0] < best[0]:
                place, best = place + step, following
            if place != middle:
                break
        return SHRINKAGES[place], best[1]

    def cosines(self, shrinkages: Mapping[str, float]) -> list[Cosines]:
        """Each fold's, under these embeddings of the mean."""

        def of_fold(number: int) -> Cosines:
            fold, whitening = self.folds[number], self.whitenings[number]
            means = self.models.floats(MEAN)[fold.compared]
            return {
                part: _compared_cosines(fold, whitening.embedding(part, shrinkage)(means))
                for part, shrinkage in shrinkages.items()
            }

        return self.ctx.map_here(of_fold, range(len(self.folds)))

    def choose_bound(
        self,
        fixed: Sequence[Cosines],
        space_of: Callable[[SetModels, Supervision, Context], JointSpace],
        solver: Solver,
        judges: int,
    ) -> tuple[float | None, dict[str, float]]:
        """The best bound for the learned parts beside the `fixed` ones, and every part's weight.

        So many folds are `judges` of the bounds. The others try only the bound that those chose.
        """
        ctx, folds = self.ctx, self.folds[:_MOST_JOINT_FOLDS]
        with ctx.progress("Tuning", judges * len(BOUNDS) + len(folds) - judges) as advance:

            def try_on(number: int, bounds: Sequence[float | None] = BOUNDS) -> list[Cosines]:
                fold = folds[number]
                space = space_of(self.models[fold.train], self.supervision.take(fold.train), ctx)
                held = self.models[fold.compared]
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
            outcomes = ctx.map_here(self.weigh, by_bound)
            best = int(np.argmin([loss for loss, _ in outcomes]))
            rest = ctx.map_here(lambda n: try_on(n, [BOUNDS[best]])[0], range(judges, len(folds)))
        return BOUNDS[best], (self.weigh([*by_bound[best], *rest]) if rest else outcomes[best])[1]

    def weigh(self, by_fold: Sequence[Cosines]) -> tuple[float, dict[str, float]]:
        """The least loss on so many of the first folds, and its weights."""
        folds = self.folds[: len(by_fold)]
        names = [name for name in by_fold[0] if all(name in each for each in by_fold)]
        stacked = [np.array([each[name] for name in names]) for each in by_fold]
        compared = sum(_pairs_of_people(f, self.supervision.people) for f in folds[:FOLDS_A_DRAW])
        by_chance = [name != WHITENED and len(names) > 1 for name in names]
        penalties = np.array(by_chance) * _CHANCE_PENALTY / compared
        loss, weights = fit_weights(folds, stacked, penalties)
        return loss, dict(zip(names, weights.tolist(), strict=True))


def _narrowed(fold: InnerFold, first: Mask, second: Mask) -> InnerFold:
    """The flags are over all sets, and are either the same or never both true."""
    columns = fold.rows if fold.columns is None else fold.columns
    ours, theirs = first[fold.rows], second[columns]
    if fold.pairs is not None:
        kept = (ours[fold.pairs] & theirs[fold.pairs[:, ::-1]]).any(axis=1)
        return replace(fold, same=fold.same[kept], pairs=fold.pairs[kept])
    among_themselves = fold.columns is None and np.array_equal(ours, theirs)
    others = None if among_themselves else columns[theirs]
    return InnerFold(fold.train, fold.rows[ours], others, fold.same[np.ix_(ours, theirs)])


def _can_judge(fold: InnerFold) -> bool:
    genuine = fold.same if fold.pairs is not None else fold.same.sum(0) > (fold.columns is None)
    return bool(genuine.sum() >= _FEWEST_OF_A_KIND and not fold.same.all())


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


def fit_weights(
    folds: Sequence[InnerFold], cosines: Sequence[Floats], penalties: Floats | float = 0.0
) -> tuple[float, Floats]:
    """The least loss, and its weights. `cosines[f][p]` is part p on fold f's comparisons.

    `penalties` adds to each weight's quadratic penalty.
    """
    n_parts = len(cosines[0])
    start, bounds = [_START] * n_parts, [(0.0, np.inf)] * n_parts
    if folds[0].pairs is None:
        loss = _neighbour_loss(folds, cosines)
    else:
        loss = _pair_loss(folds, cosines)
        start, bounds = [*start, 0.0], [*bounds, (-np.inf, np.inf)]  # and an intercept

    def objective(parameters: Floats) -> tuple[float, Floats]:
        value, gradient = loss(parameters)
        weights = parameters[:n_parts]
        pull = (_DECAY + penalties) * weights
        gradient[:n_parts] += 2 * pull
        return value + float(pull @ weights), gradient

    result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return float(result.fun), result.x[:n_parts]


def _neighbour_loss(folds: Sequence[InnerFold], cosines: Sequence[Floats]) -> Loss:
    """The mean of -log P(a neighbour drawn by the softmax of the scores is the same person)."""
    # All folds lie in one array, a row for each set that has a mate, filled up with barred places.
    width, rows, bars, mates_by_fold = max(fold.same.shape[1] for fold in folds), [], [], []
    for fold, parts in zip(folds, cosines, strict=True):
        barred = np.zeros_like(fold.same)
        np.fill_diagonal(barred, fold.columns is None)  # a set and itself
        asked = (fold.same & ~barred).any(axis=1)
        rows.append(_widened(parts[:, asked], width, 0.0))
        bars.append(_widened(barred[asked], width, True))
        mates_by_fold.append(_widened((fold.same & ~barred)[asked], width, False))
    of_all, mates = np.concatenate(rows, axis=1), np.concatenate(mates_by_fold)
    # Each row's mates come first, so that their softmax can leave out the other columns.
    first = np.argsort(~mates, axis=1, kind="stable")[:, : mates.sum(axis=1).max(initial=1)]
    cases = [
        (1, of_all, np.concatenate(bars)),
        (
            -1,
            np.take_along_axis(of_all, first[None], 2).copy(),
            ~np.take_along_axis(mates, first, 1),
        ),
    ]

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, gradient = 0.0, np.zeros_like(weights)
        for sign, parts, barred in cases:
            flat = parts.reshape(len(weights), -1)
            scores = (weights @ flat).reshape(barred.shape)
            scores[barred] = -np.inf
            value += sign * _to_softmax(scores)
            gradient += sign * (flat @ scores.ravel())
        return value / len(mates), gradient / len(mates)

    return loss


def _widened(array: Array, width: int, filling: float) -> Array:
    wide = np.full((*array.shape[:-1], width), filling, dtype=array.dtype)
    wide[..., : array.shape[-1]] = array
    return wide


def _to_softmax(scores: Floats) -> float:
    """Turn each row into its softmax, and give the total of the rows' log-sum-exps.

    SciPy's two functions would each take the exponentials, which are most of the cost.
    """
    peaks = scores.max(axis=1, keepdims=True)
    scores -= peaks
    totals = np.exp(scores, out=scores).sum(axis=1, keepdims=True)
    scores /= totals
    return float(np.sum(peaks + np.log(totals)))


def _pair_loss(folds: Sequence[InnerFold], cosines: Sequence[Floats]) -> Loss:
    """The logistic loss of the listed pairs, with both kinds weighing the same."""
    same = np.concatenate([fold.same for fold in folds])
    signed = np.vstack([np.hstack(cosines), np.ones(len(same))]) * np.where(same, 1.0, -1.0)
    shares = 0.5 / np.where(same, same.sum(), (~same).sum())

    def loss(parameters: Floats) -> tuple[float, Floats]:
        margins = parameters @ signed
        return float(shares @ np.logaddexp(0, -margins)), -signed @ (shares * expit(-margins))

    return loss
