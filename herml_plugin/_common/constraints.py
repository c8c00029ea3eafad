"""The pairs that Algorithm 1 constrains."""

import numpy as np

from herml_protocols.hookspecs import Floats, Indices, Mask, Supervision

_PAIRS_PER_SET = 10


def draw_constraints(supervision: Supervision, seed: int) -> tuple[Indices, Mask]:
    """The listed pairs or, from labels, the similar pairs and 10 dissimilar ones a set; shuffled.

    A person with more than 21 sets gives a sample of about 10 similar pairs a set.
    """
    random = np.random.default_rng(seed)
    pairs, same = supervision.pairs, supervision.same
    if pairs is None or same is None:
        people = supervision.people
        drawn = np.concatenate([_similar(people, random), _dissimilar(people, random)])
        pairs = np.unique(np.sort(drawn, axis=1), axis=0)
        same = people[pairs[:, 0]] == people[pairs[:, 1]]
    order = random.permutation(len(pairs))
    return pairs[order], same[order]


def _similar(people: Indices, random: np.random.Generator) -> Indices:
    groups = []
    for person in np.unique(people):
        members = np.flatnonzero(people == person)
        pairs = members[np.column_stack(np.triu_indices(len(members), 1))]
        groups.append(random.permutation(pairs)[: _PAIRS_PER_SET * len(members)])
    return np.concatenate(groups)


def _dissimilar(people: Indices, random: np.random.Generator) -> Indices:
    groups = []
    for index, person in enumerate(people):
        others = np.flatnonzero(people != person)
        partners = random.choice(others, min(_PAIRS_PER_SET, len(others)), replace=False)
        groups.append(np.column_stack([np.full_like(partners, index), partners]))
    return np.concatenate(groups)


def histogram_bounds(distances: Floats) -> tuple[float, float]:
    """The release's bounds: the centres of bins 5 and 95 in a histogram of 100."""
    low, span = float(distances.min()), float(np.ptp(distances))
    return (low + 0.045 * span, low + 0.945 * span) if low + span else (1.0, 1.0)
