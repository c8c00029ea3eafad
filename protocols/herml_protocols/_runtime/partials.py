"""The hidden files that hold a save until it is whole, and those that a killed save left."""

import os
import re
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")


def partial_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def hold(file: IO[bytes]) -> bool:
    """Mark the file as in use until it is closed. False if someone else has."""
    if sys.platform != "win32":  # which deletes no open file anyway
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other means a file system without locks
            return not isinstance(error, BlockingIOError)
    return True


def remove_abandoned(folder: Path) -> None:
    """A partial gallery holds everyone's templates, so it must not outlive its writer."""
    for path in folder.glob(".*.partial"):
        if _NAME.fullmatch(path.name) and not path.is_symlink():
            with suppress(OSError):
                with path.open("r+b") as file:
                    unheld = hold(file)
                # A writer may be about to take hold of it, and version 0.1.0 never does.
                if unheld and not _is_open(path):
                    path.unlink()


def _is_open(path: Path) -> bool:
    import psutil

    real = os.path.realpath(path)
    lists = (process.info["open_files"] or () for process in psutil.process_iter(["open_files"]))
    return any(file.path == real for files in lists for file in files)
