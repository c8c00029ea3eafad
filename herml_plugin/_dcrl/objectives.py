"""What each stage of training draws as a batch, and what it minimises."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from herml_protocols.hookspecs import Array, Indices, Mask, Supervision

from .losses import affinities, graph_loss, set_vectors, softmax_loss, squared_distances
from .network import draw_warps

_FRAMES_A_BATCH = 64
_PAIRS_A_BATCH = 12
_FRAMES_A_SET = 10
_PRETRAINING_MARGIN = 0.1


@dataclass(frozen=True, eq=False)
class Batch:
    frames: Array
    warps: Array
    lengths: list[int]
    """Of the runs of frames that share a set, and so a warp."""
    classes: Indices
    """Of the runs."""
    same: Mask | None = None
    """Of runs 0 and 1, 2 and 3, and so on, where only listed pairs may be compared."""


def _batch(
    runs: list[Array], classes: Indices, random: np.random.Generator, same: Mask | None = None
) -> Batch:
    lengths = list(map(len, runs))
    warps = np.repeat(draw_warps(len(runs), random), lengths, axis=0)
    return Batch(np.concatenate(runs), warps, lengths, classes, same)


@dataclass(frozen=True, eq=False)
class FrameObjective:
    """Softmax regression on single frames. `heads[0]` has a row for each class."""

    sets: Sequence[Array]
    classes: Indices
    heads: list[Tensor]

    frames_a_batch = _FRAMES_A_BATCH

    def draw(self, random: np.random.Generator) -> Batch:
        chosen = random.integers(len(self.sets), size=_FRAMES_A_BATCH)
        runs = [self.sets[i][[random.integers(len(self.sets[i]))]] for i in chosen]
        return _batch(runs, self.classes[chosen], random)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        classes = torch.tensor(batch.classes, device=features.device)
        return softmax_loss(features, self.heads[0], classes, _PRETRAINING_MARGIN)


@dataclass(frozen=True, eq=False)
class SetObjective:
    """A scheme's loss on sets, beside the loss on frames.

    `heads[0]` classifies frames. Softmax regression has a second head, for sets.
    """

    sets: Sequence[Array]
    supervision: Supervision
    heads: list[Tensor]
    set_weight: float
    heat: bool

    frames_a_batch = 2 * _PAIRS_A_BATCH * _FRAMES_A_SET

    def draw(self, random: np.random.Generator) -> Batch:
        chosen, same = self._pairs(random)
        runs = [self.sets[i][random.permutation(len(self.sets[i]))[:_FRAMES_A_SET]] for i in chosen]
        return _batch(runs, self.supervision.people[chosen], random, same)

    def _pairs(self, random: np.random.Generator) -> tuple[Indices, Mask | None]:
        """Listed pairs of both kinds or, with labels, two sets each of some people."""
        people, pairs, same = self.supervision.people, self.supervision.pairs, self.supervision.same
        if pairs is not None and same is not None:
            kinds = [random.permutation(np.flatnonzero(kind)) for kind in (same, ~same)]
            rows = np.concatenate([kind[: _PAIRS_A_BATCH // 2] for kind in kinds])
            return pairs[rows].ravel(), same[rows]
        some = random.permutation(people.max() + 1)[:_PAIRS_A_BATCH]
        return np.concatenate(
            [random.permutation(np.flatnonzero(people == p))[:2] for p in some]
        ), None

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        people = torch.tensor(batch.classes, device=features.device)
        lengths = torch.tensor(batch.lengths, device=features.device)
        of_frames = softmax_loss(features, self.heads[0], people.repeat_interleave(lengths))
        if not self.set_weight:
            return of_frames
        vectors = set_vectors(features, batch.lengths)
        if len(self.heads) > 1:
            return of_frames + self.set_weight * softmax_loss(vectors, self.heads[1], people)
        distances = squared_distances(vectors)
        mates, rivals = (torch.tensor(each, device=features.device) for each in _links(batch))
        affinity = affinities(distances.detach(), mates, rivals, self.heat)
        return of_frames + self.set_weight * graph_loss(distances, affinity)


def _links(batch: Batch) -> tuple[Mask, Mask]:
    """Which two runs are known to show one person, and which two people."""
    others = ~np.eye(len(batch.classes), dtype=bool)
    if batch.same is None:
        same = batch.classes[:, None] == batch.classes
        return same & others, ~same
    mates, rivals = (np.kron(np.diag(k), np.ones((2, 2), bool)) for k in (batch.same, ~batch.same))
    return mates & others, rivals & others
