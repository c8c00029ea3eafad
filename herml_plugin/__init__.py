"""HERML and its rivals: recognition from image sets.

The names in `__all__` and the module `plugin` are public; the rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._estimator import HERML
    from ._functions import learn_metric, set_kernels

__all__ = ["HERML", "learn_metric", "set_kernels"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that listing the methods imports neither Numba nor scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("._estimator" if name == "HERML" else "._functions", __name__), name
    )


def __dir__() -> list[str]:
    return [*globals(), *__all__]
