"""Digests of sets' content, for the cache and for telling copies."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from .._runtime.messages import some_of
from ..hookspecs import Context, Dataset, warn
from .clips import as_clip


def digest_sets(dataset: Dataset, used: Sequence[int], ctx: Context) -> dict[int, str]:
    """Each used set's, by its position. Also names copies of a set."""
    with ctx.progress("Checking files", len(used)) as advance:

        def digest_one(position: int) -> tuple[str, bool]:
            clip = as_clip(dataset.keys[position], dataset.sources[position])
            advance(1)
            return clip.digest(), clip.is_known_to_be_empty

        found = dict(zip(used, ctx.map_here(digest_one, used), strict=True))
    first_with: dict[str, int] = {}
    copies = [
        f"{dataset.keys[first]} = {dataset.keys[position]}"
        for position, (digest, is_empty) in found.items()
        if (first := first_with.setdefault(digest, position)) != position and not is_empty
    ]
    if copies:
        warn(f"{len(copies)} set(s) are exact copies of others: {some_of(copies)}.")
    return {position: digest for position, (digest, _) in found.items()}


def digest_dataset(dataset: Dataset, digests: Mapping[int, str]) -> str:
    """A digest of some sets' keys, people and content."""
    listing = [(dataset.keys[i], dataset.people[i], digest) for i, digest in digests.items()]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
