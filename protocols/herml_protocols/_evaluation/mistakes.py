"""The comparisons that a method got most wrong, and strips of the faces in them."""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from .._media.tracking import spread_evenly
from ..hookspecs import Array, Floats, Identification, Plan, State, Verification

_SHOWN, _FACES_A_STRIP = 6, 5

# How wrong it was, its kind, and each set in it with its role and score.
Mistake = tuple[float, str, list[tuple[str, int, float | None]]]


def worst_mistakes(plan: Plan, scored: Sequence[State]) -> list[dict[str, Any]]:
    """The worst few over all folds, without repeats, and shared evenly among their kinds."""
    people = np.unique(plan.dataset.people, return_inverse=True)[1]
    found = [
        (*mistake, fold.name, name)
        for fold, result in zip(plan.folds, scored, strict=True)
        for name, test in fold.tests.items()
        for mistake in (
            _misnamed(test, result["scores"][name], people)
            if isinstance(test, Identification)
            else _misjudged(test, result["scores"][name])
        )
    ]
    by_kind: dict[str, dict[frozenset[int], dict[str, Any]]] = {}
    for _, kind, sets, fold_name, experiment in sorted(found, key=lambda each: -each[0]):
        described = [
            {
                "role": role,
                "key": plan.dataset.keys[i],
                "person": plan.dataset.people[i],
                "score": s,
            }
            for role, i, s in sets
        ]
        entry = {"kind": kind, "fold": fold_name, "experiment": experiment, "sets": described}
        by_kind.setdefault(kind, {}).setdefault(frozenset(i for _, i, _ in sets[:2]), entry)
    share = _SHOWN // max(1, len(by_kind))
    return [entry for kind in sorted(by_kind) for entry in list(by_kind[kind].values())[:share]]


def _misnamed(test: Identification, scores: Floats, people: Array) -> Iterator[Mistake]:
    mates = people[test.probes, None] == people[test.gallery]
    own, best = np.where(mates, scores, -np.inf), scores.max(axis=1)
    wrong = np.flatnonzero(np.isfinite(own.max(axis=1)) & (best > own.max(axis=1)))
    gaps = best[wrong] - own[wrong].max(axis=1)
    for gap, row in sorted(zip(gaps, wrong, strict=True), reverse=True)[:_SHOWN]:
        named, true = scores[row].argmax(), own[row].argmax()
        yield (
            gap,
            "Wrong name",
            [
                ("probe", test.probes[row], None),
                ("nearest", test.gallery[named], float(best[row])),
                ("true person", test.gallery[true], float(own[row, true])),
            ],
        )


def _misjudged(test: Verification, scores: Floats) -> Iterator[Mistake]:
    """The highest different-person scores and the lowest same-person ones, if the kinds overlap."""
    scored = np.isfinite(scores)
    kinds = (("Different people, high score", 1, False), ("Same person, low score", -1, True))
    for kind, sign, same in kinds:
        others = scores[scored & (test.same != same)]
        beyond = (
            scores < others.max(initial=-np.inf) if same else scores > others.min(initial=np.inf)
        )
        rows = np.flatnonzero(scored & (test.same == same) & beyond)
        if len(rows) > 2 * _SHOWN:  # a sort of millions would be slow
            wrongness = sign * scores[rows]
            rows = rows[wrongness >= np.partition(wrongness, -2 * _SHOWN)[-2 * _SHOWN]]
        for row in rows[np.argsort(-sign * scores[rows], kind="stable")[: 2 * _SHOWN]]:
            first, second = test.pairs[row]
            sets = [("first", first, None), ("second", second, float(scores[row]))]
            yield sign * scores[row], kind, sets


def face_strip(frames: Array) -> str:
    """A few of a set's frames side by side, as a PNG in base64."""
    file = io.BytesIO()
    shown = [frames[position] for position in spread_evenly(len(frames), _FACES_A_STRIP)]
    blanks = [np.full_like(frames[0], 255)] * (_FACES_A_STRIP - len(shown))
    Image.fromarray(np.hstack(shown + blanks)).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
