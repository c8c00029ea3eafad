"""Flags that several commands share."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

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
    Option(
        metavar=SPEC,
        help="Finds the faces. Default: auto: the one that suits the encoder.",
        rich_help_panel=_FRAMES,
    ),
]
EncoderSpec = Annotated[
    str | None,
    Option(
        metavar=SPEC,
        help="Frames to vectors. Default: the model's, or sface; pixels for run and extract.",
        rich_help_panel=_FRAMES,
    ),
]
Features = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Read each set from DIR/<set key>.npy. `run` also takes one matrix.",
        rich_help_panel=_FRAMES,
    ),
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
    Option(metavar="SIZE", help="Stay within this, such as 8GB.", rich_help_panel=_RESOURCES),
]
Device = Annotated[
    str | None,
    Option(metavar="cpu|cuda", help="Where to compute. Default: cpu.", rich_help_panel=_RESOURCES),
]
Cache = Annotated[
    Path | None,
    Option(
        metavar="DIR", help="Keeps finished work. Default: OUT/cache.", rich_help_panel=_RESOURCES
    ),
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE.py", help="A plugin that is not installed. Repeat for more."),
]
Seed = Annotated[int, Option(metavar="S", help="Seeds all that is drawn at random.")]

_SHARED = {
    "size": Size,
    "equalize": Equalize,
    "detector": DetectorSpec,
    "encoder": EncoderSpec,
    "features": Features,
    "normalize": Normalize,
    "jobs": Jobs,
    "memory": Memory,
    "plugins": Plugins,
    "device": Device,
}


def shared(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags for frames, resources and plugins, as `**options`."""

    def with_flags(**arguments: Any) -> None:
        if jobs := arguments.get("jobs"):  # OpenCV reads this when it is first imported
            os.environ["OPENCV_FOR_THREADS_NUM"] = str(max(1, jobs))
        arguments["plugins"] = arguments.get("plugins") or ()
        command(**arguments, progress=True)

    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if kind is Normalize else None,
            annotation=kind,
        )
        for name, kind in _SHARED.items()
    ]
    with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_flags.__name__, with_flags.__doc__ = command.__name__, command.__doc__
    return with_flags
