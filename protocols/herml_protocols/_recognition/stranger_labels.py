"""One label for a stranger who comes back."""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..hookspecs import Floats, SetModels
from ..pipeline import Pipeline

MOST_REMEMBERED = 1000


class Span(NamedTuple):
    """When a face was in view. All faces of a photo are in view at 0 seconds."""

    clip: str
    start: float
    end: float

    def row(self, track: int) -> dict[str, Any]:
        """How a row of `identify` or `group` begins."""
        times = {"start": round(self.start, 3), "end": round(self.end, 3)}
        return {"clip": self.clip, "track": track, **times}

    def meets(self, other: "Span") -> bool:
        return self.clip == other.clip and self.start <= other.end and other.start <= self.end


class StrangerLabels:
    """A track joins the stranger whose latest tracks it matches best, on average.

    The threshold is given the number of strangers, and the scores of faces in view at once.
    """

    def __init__(self, pipeline: Pipeline, threshold: Callable[[int, Floats], float]) -> None:
        self._pipeline, self._threshold, self._numbers = pipeline, threshold, count(1)
        self._impostors: deque[float] = deque(maxlen=MOST_REMEMBERED)
        self._seen: deque[tuple[int, Span]] = deque(maxlen=MOST_REMEMBERED)
        self._templates: SetModels | None = None

    def label(self, probe: SetModels, span: Span) -> str:
        number, template = (
            self._match(probe, span) or next(self._numbers),
            self._pipeline.enroll(probe),
        )
        earlier = [self._templates[1 - MOST_REMEMBERED :]] if self._templates else []
        self._templates = SetModels.join([*earlier, template])
        self._seen.append((number, span))
        return f"stranger-{number}"

    def _match(self, probe: SetModels, span: Span) -> int | None:
        if self._templates is None:
            return None
        numbers, owners = np.unique([number for number, _ in self._seen], return_inverse=True)
        scores = self._pipeline.match(probe, self._templates)[0]
        beside = np.array([span.meets(other) for _, other in self._seen])
        self._impostors.extend(scores[beside])
        scores[beside] = -np.inf
        means = np.bincount(owners, scores) / np.bincount(owners)
        least = self._threshold(len(numbers), np.array(self._impostors))
        is_alike = means.max() >= least and np.isfinite(means.max())
        return int(numbers[means.argmax()]) if is_alike else None
