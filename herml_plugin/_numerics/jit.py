"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*signature: Any) -> Callable[[Function], Function]:
    """Compile without the GIL, so that the host's threads run kernels side by side.

    No kernel uses `parallel` (Numba's pools abort under threads or forks) or `fastmath`.
    """

    def compile_function(function: Function) -> Function:
        options = {"nogil": True, "error_model": "numpy"}
        try:
            return cast(Function, numba.njit(*signature, cache=True, **options)(function))
        except RuntimeError:  # a read-only install and home folder leave nowhere to cache
            return cast(Function, numba.njit(*signature, **options)(function))

    return compile_function
