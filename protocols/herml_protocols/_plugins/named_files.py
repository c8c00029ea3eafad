"""The state of the files and folders that a part's options name."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

_MOST_FILES = 1_000_000


def stamp_files(text: str) -> str:
    """Changes whenever a file changes that `text` names: itself, in a folder, or joined by +."""
    names = [name for name in dict.fromkeys([text, *text.split("+")]) if name.strip(os.sep)]
    stamps = list(islice((stamp for name in names for stamp in _stamps(name)), _MOST_FILES))
    if len(stamps) == _MOST_FILES:
        return uuid.uuid4().hex
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest() if stamps else ""


def _stamps(name: str) -> Iterator[tuple[str, int, int, int]]:
    with suppress(OSError, ValueError, RuntimeError):  # most text is no path
        path = Path(name).expanduser()
        walk = os.walk(path, followlinks=True)
        for file in [path] if path.is_file() else (Path(f, n) for f, _, ns in walk for n in ns):
            with suppress(OSError):  # a broken link
                status = file.stat()
                yield str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
