"""Loading OpenCV's networks."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..hookspecs import HermlError


class PerThread(threading.local):
    """OpenCV's objects are not thread-safe, so each thread loads its own."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.loaded = load()


def opencv_network(cv2: Any, path: Path, load: Callable[[str], Any]) -> PerThread:
    try:
        return PerThread(lambda: load(str(path)))
    except cv2.error:
        raise HermlError(f"OpenCV cannot load {path}. Is the file whole?") from None
