"""SciPy's BLAS and LAPACK for compiled code, in place and on row-major views.

Numba's own `np.dot` has no syrk, cannot accumulate, and copies views. Fortran sees each matrix
here as its transpose, so operands, sides and triangles are swapped in the calls. Rows may be
strided; the entries of a row must be adjacent.
"""

import re
from importlib import import_module
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from herml_protocols.hookspecs import Floats, HermlError

from .jit import compiled


def _routine(library: str, name: str, n_arguments: int) -> Any:
    # Linked by name, not by address, so that the callers can be cached on disk.
    symbol = f"herml_{name}"
    module = f"scipy.linalg.cython_{library}"
    # Cython names each function's capsule by its C signature.
    if not re.search(r"[( ]int \*", repr(import_module(module).__pyx_capi__[name])):
        raise HermlError(
            f"This SciPy's {module} takes 64-bit integers, and herml-plugin passes 32-bit ones. "
            "Install a SciPy that is not built for ILP64, such as the one on PyPI."
        )
    binding.add_symbol(symbol, get_cython_function_address(module, name))
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * n_arguments))


def _by_reference(kind: Any) -> Any:
    """A compiled function that puts a scalar on the stack as `kind` and gives its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, arguments[0]), cgutils.voidptr_t)

    return intrinsic(lambda typing_context, value: (types.voidptr(kind), generate))


_dgemm = _routine("blas", "dgemm", 13)
_dsyrk = _routine("blas", "dsyrk", 10)
_sgemm = _routine("blas", "sgemm", 13)
_ssyrk = _routine("blas", "ssyrk", 10)
_dtrsm = _routine("blas", "dtrsm", 11)
_dposv = _routine("lapack", "dposv", 8)
_dsyevd = _routine("lapack", "dsyevd", 11)
_char, _int = map(_by_reference, (types.uint8, types.int32))
_real, _single = map(_by_reference, (types.float64, types.float32))
_N, _T, _L, _R, _U, _V = b"NTLRUV"

_Input = types.Array(types.float64, 2, "A", readonly=True)
_Output = types.Array(types.float64, 2, "A")
_Input32 = types.Array(types.float32, 2, "A", readonly=True)
_Output32 = types.Array(types.float32, 2, "A")
_PRECISIONS = (_Input, _Output), (_Input32, _Output32)
_Flag, _Real = types.boolean, types.float64


@compiled([types.intp(In) for In, _ in _PRECISIONS])
def _row_step(matrix: Floats) -> int:
    return max(matrix.strides[0] // matrix.itemsize, matrix.shape[1], 1)


@compiled([types.void(_Real, In, _Flag, In, _Flag, _Real, Out) for In, Out in _PRECISIONS])
def gemm(
    alpha: float, a: Floats, flip_a: bool, b: Floats, flip_b: bool, beta: float, out: Floats
) -> None:
    """out = alpha A B + beta out, where a flipped operand is transposed."""
    inner = a.shape[0] if flip_a else a.shape[1]
    single = out.itemsize == 4
    arguments = (
        _char(_T if flip_b else _N), _char(_T if flip_a else _N),
        _int(out.shape[1]), _int(out.shape[0]), _int(inner),
        _single(alpha) if single else _real(alpha),
        b.ctypes, _int(_row_step(b)), a.ctypes, _int(_row_step(a)),
        _single(beta) if single else _real(beta), out.ctypes, _int(_row_step(out)),
    )  # fmt: skip
    _sgemm(*arguments) if single else _dgemm(*arguments)


@compiled([types.void(_Real, In, _Flag, _Real, Out) for In, Out in _PRECISIONS])
def syrk(alpha: float, a: Floats, flip: bool, beta: float, out: Floats) -> None:
    """The upper triangle of out = alpha A A' + beta out, with A transposed if `flip`."""
    inner = a.shape[0] if flip else a.shape[1]
    single = out.itemsize == 4
    arguments = (
        _char(_L), _char(_N if flip else _T), _int(len(out)), _int(inner),
        _single(alpha) if single else _real(alpha), a.ctypes, _int(_row_step(a)),
        _single(beta) if single else _real(beta), out.ctypes, _int(_row_step(out)),
    )  # fmt: skip
    _ssyrk(*arguments) if single else _dsyrk(*arguments)


@compiled(types.void(_Input, _Output))
def solve_lower(lower: Floats, right: Floats) -> None:
    """right = L^-1 right, for lower triangular L."""
    _dtrsm(
        _char(_R), _char(_U), _char(_N), _char(_N), _int(right.shape[1]), _int(len(right)),
        _real(1.0), lower.ctypes, _int(_row_step(lower)), right.ctypes, _int(_row_step(right)),
    )  # fmt: skip


@compiled(types.void(_Output, types.float64[::1]))
def solve_positive(matrix: Floats, right: Floats) -> None:
    """right = M^-1 right, for positive definite M, which is overwritten."""
    status = np.zeros(1, dtype=np.int32)
    _dposv(
        _char(_L), _int(len(matrix)), _int(1), matrix.ctypes, _int(_row_step(matrix)),
        right.ctypes, _int(len(right)), status.ctypes,
    )  # fmt: skip
    if status[0] != 0:
        raise ArithmeticError("The matrix is not positive definite.")


@compiled(types.float64[::1](_Output))
def eigh(matrix: Floats) -> Floats:
    """Ascending eigenvalues, from the upper triangle. The rows become the eigenvectors."""
    size = len(matrix)
    values = np.empty(size)
    work = np.empty(1 + 70 * size + 2 * size * size)  # LAPACK's minimum, and room for blocking
    integers = np.empty(3 + 5 * size, dtype=np.int32)
    status = np.zeros(1, dtype=np.int32)
    _dsyevd(
        _char(_V), _char(_L), _int(size), matrix.ctypes, _int(_row_step(matrix)), values.ctypes,
        work.ctypes, _int(len(work)), integers.ctypes, _int(len(integers)), status.ctypes,
    )  # fmt: skip
    if status[0] != 0:
        raise ArithmeticError("The eigenvalue iteration did not converge.")
    return values


@compiled(types.void(_Output))
def mirror_upper(matrix: Floats) -> None:
    """Copy the upper triangle to the lower."""
    for row in range(len(matrix)):
        for column in range(row):
            matrix[row, column] = matrix[column, row]
