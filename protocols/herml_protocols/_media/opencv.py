"""Networks that OpenCV runs."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.threads import ProcessWideLimit
from ..hookspecs import Array, HermlError


class PerThread(threading.local):
    """OpenCV's objects are not thread-safe, so each thread loads its own."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self.loaded = load()


def opencv_network(cv2: Any, path: Path, load: Callable[[Array], Any]) -> PerThread:
    """`load` gets the file's bytes, since on Windows OpenCV opens only ASCII paths."""
    try:
        content = np.frombuffer(path.read_bytes(), np.uint8)
        return PerThread(lambda: load(content))
    except OSError as error:
        raise HermlError(f"Cannot read {path}: {error.strerror}.") from None
    except cv2.error:
        raise HermlError(f"OpenCV cannot load {path}. Is the file whole?") from None


@ProcessWideLimit
def one_thread() -> Callable[[], object]:
    """On a small network, OpenCV's threads mostly spin. The host spreads clips over the cores."""
    import cv2

    usual = cv2.getNumThreads()
    cv2.setNumThreads(1)
    return partial(cv2.setNumThreads, usual)
