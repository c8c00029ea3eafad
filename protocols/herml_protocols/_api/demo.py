"""The demo's data: synthetic patterns, not faces."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from .._runtime.owned import OwnedFolder
from .._runtime.store import replacing
from ..hookspecs import Floats

CLASSES, SETS, FRAMES, SIDE = 24, 6, 30, 20
DESCRIPTION = (
    f"The data is synthetic: {CLASSES} random {SIDE}x{SIDE} patterns, each filmed {SETS} times for "
    f"{FRAMES} frames under changing light. It shows that the tool runs, and says nothing about "
    "accuracy on faces."
)


def write_demo_data(path: Path) -> None:
    arrays = _arrays()
    with OwnedFolder.open(path.parent) as folder:
        with replacing(folder.stage(path.name)) as file:
            np.savez(file, **arrays)
        folder.commit()


def _arrays() -> dict[str, Any]:
    """Each class has its own look and its own ways of varying; light and noise hide both."""
    random = np.random.default_rng(0)

    def patterns(count: int, blur: float) -> Floats:
        fields = gaussian_filter(random.normal(size=(count, SIDE, SIDE)), (0, blur, blur))
        scaled: Floats = fields / fields.std(axis=(1, 2), keepdims=True)
        return scaled

    def mixed(bases: Floats, count: int) -> Floats:
        shares = random.normal(size=(count, len(bases))) / len(bases) ** 0.5
        return np.tensordot(shares, bases, 1)

    shared, lights = patterns(1, 2.0), patterns(6, 4.0)
    sets = []
    for _ in range(CLASSES):
        look, motions = patterns(1, 1.2), patterns(3, 1.2)
        for _ in range(SETS):
            scene = shared + 0.3 * look + 0.45 * patterns(1, 1.2) + mixed(lights, 1)
            changes = 0.3 * mixed(motions, FRAMES) + 0.6 * mixed(patterns(8, 1.2), FRAMES)
            sets.append(scene + changes + 0.5 * mixed(lights, FRAMES))
    images = (128 + 28 * np.concatenate(sets)).clip(0, 255).astype(np.uint8)
    set_ids = np.repeat(np.arange(CLASSES * SETS), FRAMES)
    return {"images": images, "subject": set_ids // SETS, "set_id": set_ids}
