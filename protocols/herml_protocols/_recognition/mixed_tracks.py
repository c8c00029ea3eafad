"""Tracks whose faces do not match each other, under a plain cosine."""

from .._media.encoding import unit_length
from .._media.tracking import Track
from .._runtime.messages import clock
from ..hookspecs import Floats

_FEWEST_A_SIDE = 2  # one turned face must not cast doubt on a track


def doubts_about(track: Track, vectors: Floats, threshold: float) -> list[str]:
    """A note for the user if its faces, which gave these vectors, seem to be several people's."""
    units = unit_length(vectors)
    cuts = range(_FEWEST_A_SIDE, len(units) - _FEWEST_A_SIDE + 1)
    sides = ((unit_length(units[:n].sum(0)), unit_length(units[n:].sum(0))) for n in cuts)
    if any(earlier @ later < threshold for earlier, later in sides):
        span = f"{clock(track.start, 1)} to {clock(track.end, 1)}"
        return [f"the track from {span} may pass from one person to another, as in a dissolve"]
    return []
