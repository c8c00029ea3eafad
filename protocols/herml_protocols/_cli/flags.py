"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

_FRAMES, _RESOURCES = "Reading frames", "Resources"
SPEC = "NAME[:key=value,...]"

Size = Annotated[
    str | None,
    Option(metavar="WxH", help="Pixel size. Default: 20x20.", rich_help_panel=_FRAMES),
]
Equalize = Annotated[
    bool | None,
    Option(
        "--equalize/--no-equalize",
        help="Equalise each frame's histogram. Default: on.",
        rich_help_panel=_FRAMES,
    ),
]
DetectorSpec = Annotated[
    str | None,
    Option(metavar=SPEC, help="Finds the faces. Default: auto.", rich_help_panel=_FRAMES),
]
EncoderSpec = Annotated[
    str | None,
    Option(metavar=SPEC, help="Frames to vectors. Default: pixels.", rich_help_panel=_FRAMES),
]
Features = Annotated[
    Path | None,
    Option(metavar="DIR", help="Read each set from DIR/<set key>.npy.", rich_help_panel=_FRAMES),
]
Normalize = Annotated[
    bool,
    Option("--normalize", help="Scale each frame's vector to length 1.", rich_help_panel=_FRAMES),
]
Jobs = Annotated[
    int | None,
    Option(metavar="N", help="Threads. Default: all cores.", rich_help_panel=_RESOURCES),
]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="Refuse work above this, such as 8GB.", rich_help_panel=_RESOURCES),
]
Cache = Annotated[
    Path | None,
    Option(metavar="DIR", help="Keep set models and kernels here.", rich_help_panel=_RESOURCES),
]
Seed = Annotated[int, Option(metavar="S", help="Seeds all that is drawn at random.")]
