"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(
    *signature: Any, allocates: bool = True, inner: bool = False
) -> Callable[[Function], Function]:
    """Compile without the GIL, so that the host's threads run kernels side by side.

    No kernel uses `parallel` (Numba's pools abort under threads or forks) or `fastmath`.

    Args:
        signature: The types to compile for at once. By default, those of each first call.
        allocates: False for a function that makes no array and gives none. It then counts no
            references, which is most of the code that slicing makes.
        inner: Only compiled code may call it. A call from Python would crash.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "_nrt": allocates,
        "no_cpython_wrapper": inner,
        "no_cfunc_wrapper": True,
    }

    def compile_function(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(*signature, cache=True, **options)(function))
        except RuntimeError:  # a read-only install and home folder leave nowhere to cache
            return cast(Function, numba.njit(*signature, **options)(function))

    return compile_function
