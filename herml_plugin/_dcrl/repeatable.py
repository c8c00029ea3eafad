"""PyTorch held to one thread and to repeatable convolutions, since training magnifies rounding."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TypeVar

import torch
from torch.backends import cudnn

from herml_protocols.hookspecs import Context

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOCK = Lock()
_FOUND: list[tuple[bool, bool]] = []  # by each holder; only the first found the caller's own


@contextmanager
def one_thread() -> Iterator[None]:
    """For the calling thread; also a decorator."""
    before = torch.get_num_threads()
    if before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:
            torch.set_num_threads(before)


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], ctx: Context
) -> list[Result]:
    return ctx.map_here(one_thread()(function), items)


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """Also a decorator. The settings are the process's, so the last fold to end restores them."""
    with _LOCK:
        _FOUND.append((cudnn.deterministic, cudnn.benchmark))
        cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        with _LOCK:
            cudnn.deterministic, cudnn.benchmark = _FOUND.pop()
