"""Which files in a folder count, and in what order."""

import re
from pathlib import Path

from .._contracts.plans import Source
from .._messages import some_of
from ..hookspecs import HermlError, warn

# HEIC is listed so that, without a Pillow plugin for it, it is reported and not passed over.
_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|gif|heic|jfif|jp2|jpe?g|png|p[bgnp]m|tiff?|webp)", re.I)
_VIDEO_SUFFIX = re.compile(
    r"\.(3gp|asf|avi|dav|flv|h26[45]|m2ts|m4v|mjpe?g|mkv|mov|mp4|mpe?g|mts|mxf|ogv|ts|vob|webm|wmv"
    r"|y4m)",
    re.I,
)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def natural_key(text: str) -> tuple[list[str | int], str]:
    """Sorts `2.jpg` before `10.JPG`."""
    pieces = re.split(r"(\d{1,100})", text.casefold())
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], text


def entries(folder: Path) -> list[Path]:
    """What the folder holds, in natural order, without hidden and system files."""
    visible = (
        path
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name not in _SYSTEM_FOLDERS
    )
    return sorted(visible, key=lambda path: natural_key(path.name))


def is_image(path: Path) -> bool:
    return bool(_IMAGE_SUFFIX.fullmatch(path.suffix)) and not path.is_dir()


def is_video(path: Path) -> bool:
    return bool(_VIDEO_SUFFIX.fullmatch(path.suffix)) and not path.is_dir()


def is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy" and not path.is_dir()


def clips_in(folder: Path) -> list[Path]:
    return [p for p in entries(folder) if p.is_dir() or is_video(p) or is_array(p) or is_image(p)]


def images_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if is_image(path)]


def clip_source(clip: Path) -> Source:
    """The source of a video, a photo, a folder of frames or an `.npy`."""
    if not clip.exists():
        raise HermlError(f"There is no file or folder {clip}.")
    if clip.is_dir():
        if frames := images_in(clip):
            if nested := [p.name for p in entries(clip) if p.is_dir() or is_video(p)]:
                warn(f"The set {clip} is its images alone, and not {some_of(nested)}.")
            return frames
        raise HermlError(
            f"The set {clip} is empty: a set's folder must hold its frames, as images."
        )
    if is_image(clip):
        return [clip]
    if is_video(clip) or is_array(clip):
        return clip
    raise HermlError(f"{clip} is not named as a video, a photo or an .npy file.")
