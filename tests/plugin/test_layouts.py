"""What reaches compiled code: other plugins' arrays, and SciPy's integers."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from herml_protocols.hookspecs import Ragged, SetModels
from herml_protocols.pipeline import Pipeline
from synthetic import people_sets

SETS, LABELS = people_sets(people=6, sets=2, dimension=8)
SETS = [np.round(20 + 5 * frames) for frames in SETS]
LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "big-endian": lambda array: array.astype(">f8"),
    "float32": lambda array: array.astype(np.float32),
    "uint8": lambda array: array.astype(np.uint8),
}


def scores(method, change):
    pipeline = Pipeline.of(
        {"ssdml": "ssdml:cost=1", "maxmd": "maxmd:bandwidth=1"}.get(method, method)
    )
    models = change(pipeline.model(SETS))
    fitted = pipeline.fit(models, LABELS)
    return np.append(fitted.score(models), fitted.score(models, pairs=[[0, 1], [4, 9]]))


@pytest.mark.parametrize("method", ["chisd", "maxmd", "ssdml"])
def test_frames_in_any_layout_and_type_score_alike(method):
    expected = scores(method, lambda models: SetModels({"frames": SETS}))
    whole = Ragged.pack(SETS)
    for name, lay in LAYOUTS.items():
        for frames in (list(map(lay, SETS)), Ragged.split(lay(whole.values), whole.lengths)):
            found = scores(method, lambda models, frames=frames: SetModels({"frames": frames}))
            assert_allclose(found, expected, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("layout", ["fortran", "strided", "read-only", "big-endian"])
@pytest.mark.parametrize("method", ["ahisd", "msm", "mean-lda"])
def test_other_fields_do_too(method, layout):
    def laid_out(models):
        lay = LAYOUTS[layout]
        return SetModels.restore(
            {
                name: {**f, "values": lay(f["values"])} if isinstance(f, dict) else lay(f)
                for name, f in models.state().items()
            }
        )

    assert_allclose(scores(method, laid_out), scores(method, lambda same: same), atol=1e-9)


@pytest.mark.parametrize("layout", list(LAYOUTS)[:-1])
def test_kernels_do_too(layout):
    def with_kernel(lay):
        def linear(rows, columns, names, ctx):
            return lay((rows.field("x") @ columns.field("x").T)[None])

        linear.fields = {"linear": ["x"]}
        return lambda models: SetModels({"x": np.array([s[0] for s in SETS])}, linear)

    found, expected = (scores("herml-sgm", with_kernel(f)) for f in (LAYOUTS[layout], np.asarray))
    assert_allclose(found, expected, atol=1e-9)


def test_a_scipy_with_64_bit_blas_integers_is_refused():
    code = """
import numba, scipy.linalg.cython_blas as blas
blas.__pyx_capi__["dgemm"] = "void (char *, char *, __pyx_t_cython_blas_blas_int *)"
from herml_plugin import set_kernels
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "HermlError: This SciPy's scipy.linalg.cython_blas takes 64-bit integers" in done.stderr
