"""What the encoder tells the trainer: its options, and any folder of stills to pre-train on."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from herml_protocols.hookspecs import Array, Context, HermlError, require_memory
from herml_protocols.toolkit import entries, images_in, read_images


@dataclass(frozen=True, eq=False)
class Options:
    scheme: str
    pretrain_epochs: int
    epochs: int
    final_epochs: int
    patience: int
    rate: float
    set_weight: float
    affinity: str
    stills: str
    device: str

    size = (47, 55)
    colour = True

    @cached_property
    def inputs_digest(self) -> str:
        return digest_stills(self.stills) if self.stills else ""


def list_stills(folder: str) -> list[list[Path]]:
    """Each person's images."""
    folders = entries(Path(folder)) if Path(folder).is_dir() else []
    people = [images for each in folders if each.is_dir() and (images := _images_below(each))]
    if len(people) < 2:
        raise HermlError(
            f"The stills in {folder} must be images in a folder for each of two people or more."
        )
    return people


def _images_below(folder: Path) -> list[Path]:
    deeper = [path for each in entries(folder) if each.is_dir() for path in _images_below(each)]
    return images_in(folder) + deeper


def digest_stills(folder: str) -> str:
    digest = hashlib.sha256()
    for paths in list_stills(folder):
        digest.update(str(len(paths)).encode())
        for path in paths:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def read_stills(folder: str, size: tuple[int, int], ctx: Context) -> list[Array]:
    """Each person's (n, height, width, 3) frames."""
    people = list_stills(folder)
    count = sum(map(len, people))
    require_memory(ctx, 3.0 * count * size[0] * size[1], f"{count:,} stills", "Use fewer")
    sets = list(filter(len, ctx.map_here(lambda paths: read_images(paths, size, True), people)))
    if len(sets) < 2:
        raise HermlError(f"Fewer than two people in {folder} have a readable image.")
    return sets
