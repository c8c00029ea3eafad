"""PyTorch held to one thread, as BLAS is, so that results do not depend on the number of cores."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from herml_protocols.hookspecs import Context

Item = TypeVar("Item")
Result = TypeVar("Result")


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
