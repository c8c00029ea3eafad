"""Type aliases for arrays and stored state."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]

State: TypeAlias = Mapping[str, Any]
"""Nested dicts and lists of numeric arrays and JSON values: what the host can store."""
