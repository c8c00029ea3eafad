"""A folder of still faces for pre-training: <person>/.../<image>, cropped already."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from herml_protocols.hookspecs import Array, Context, HermlError, require_memory, warn


def list_stills(folder: str) -> list[list[Path]]:
    """Each person's images."""
    root, people = Path(folder), dict[str, list[Path]]()
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    for path in sorted(root.glob("*/**/*")):
        parts = path.relative_to(root).parts
        if path.suffix.lower() in suffixes and not any(part.startswith(".") for part in parts):
            people.setdefault(parts[0], []).append(path)
    if len(people) < 2:
        raise HermlError(
            f"The stills in {folder} must be images in a folder for each of two people or more."
        )
    return list(people.values())


def digest_stills(folder: str) -> str:
    digest = hashlib.sha256()
    for paths in list_stills(folder):
        digest.update(str(len(paths)).encode())
        for path in paths:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def read_stills(folder: str, size: tuple[int, int], ctx: Context) -> list[Array]:
    """Each person's (n, height, width, 3) frames."""
    people, unreadable = list_stills(folder), []
    count = sum(map(len, people))
    require_memory(ctx, 3.0 * count * size[0] * size[1], f"{count:,} stills", "Use fewer")

    def read(paths: list[Path]) -> Array:
        frames = []
        for path in paths:
            try:
                frames.append(_frame(path, size))
            except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError):
                unreadable.append(path)
        return np.array(frames)

    sets = [frames for frames in ctx.map_here(read, people) if len(frames)]
    if len(sets) < 2:
        raise HermlError(f"Fewer than two people in {folder} have a readable image.")
    if unreadable:
        warn(f"{len(unreadable)} still(s) could not be read, such as {min(unreadable)}.")
    return sets


def _frame(path: Path, size: tuple[int, int]) -> Array:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR))
