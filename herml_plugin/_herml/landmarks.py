"""When the kernel parts are learned exactly, and when on a sample of the sets."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    HermlError,
    Indices,
    Supervision,
    require_memory,
    warn,
)

from .._common.learning import require_room_to_learn

MOST_EXACT, _USUAL_LANDMARKS = 4000, 1000
_CONSTRAINED_A_LANDMARK, _FEWEST_CONSTRAINED = 10, 10_000
_STATISTICS = 3


@dataclass(frozen=True)
class Landmarks:
    """The option `landmarks`: above `most_exact` sets, kernels are taken against `count`."""

    most_exact: float
    count: int

    @classmethod
    def parse(cls, option: str) -> "Landmarks":
        words = {"auto": MOST_EXACT, "all": np.inf}
        if option.lower() in words:
            return cls(words[option.lower()], _USUAL_LANDMARKS)
        if not option.isdecimal() or len(option) > 9 or int(option) < 2:
            raise HermlError(
                f"Option landmarks must be auto, all, or a whole number from 2 up, not {option!r}."
            )
        return cls(int(option), int(option))

    def among(self, n_sets: int) -> int | None:
        """How many of so many sets are landmarks, or None where learning is exact."""
        return self.count if n_sets > self.most_exact else None

    def require_room(self, n_sets: int, ctx: Context, n_kernels: int = _STATISTICS) -> None:
        if not self.among(n_sets):
            remedy = f"Set the method's option landmarks={min(_USUAL_LANDMARKS, n_sets // 4)}"
            require_room_to_learn(n_sets, n_kernels, ctx, remedy)
            return
        # Kernel rows and coordinates of the constrained sets, and a few square matrices.
        rows = min(n_sets, _most_constrained(self.count))
        size = 8.0 * n_kernels * self.count * (3 * rows + 8 * self.count)
        require_memory(ctx, size, f"Learning with {self.count:,} landmarks", "Use fewer landmarks")

    def announce(self, n_sets: int) -> None:
        if self.among(n_sets):
            most = _most_constrained(self.count)
            warn(
                f"Training on {n_sets:,} sets is approximate: the kernel parts use "
                f"{self.count:,} landmarks"
                + (f", and learn from {most:,} of the sets. " if most < n_sets else ". ")
                + "The option landmarks sets their number, and landmarks=all is exact."
            )


def constrained_sets(supervision: Supervision, landmarks: int | None, seed: int) -> Indices:
    """The sets whose pairs Algorithm 1 constrains."""
    most = _most_constrained(landmarks) if landmarks else len(supervision)
    return supervision.sample(most, seed)


def draw_landmarks(n_sets: int, landmarks: int | None, seed: int) -> Indices:
    """Ascending positions among the constrained sets."""
    return np.sort(np.random.default_rng(seed).permutation(n_sets)[:landmarks])


def _most_constrained(landmarks: int) -> int:
    return max(_CONSTRAINED_A_LANDMARK * landmarks, _FEWEST_CONSTRAINED)
