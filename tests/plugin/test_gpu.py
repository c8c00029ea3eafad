"""The GPU's code against the dense formulas: on PyTorch's CPU device, and on a GPU if any."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracles
from herml_plugin import HERML, set_kernels
from herml_plugin._common.gaussian import GaussianModeler
from herml_protocols import HermlError
from herml_protocols.hookspecs import LocalContext, onnx_session
from kernel_cases import assert_exact, awkward_sets, clustered_set, random_sets
from networks import write_flattener
from synthetic import people_sets

torch = pytest.importorskip("torch")
from herml_plugin._gpu import assembly, device  # noqa: E402


@pytest.fixture(params=["cpu", "cuda"])
def gpu(request, monkeypatch):
    """Makes the device cuda usable, and forbids the Numba code that it replaces."""
    if request.param == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(device, "DEVICE", "cpu")
        monkeypatch.setattr(device, "room", lambda: 2**30)
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr("herml_plugin._common.log_kernels.inner_products", None)
    monkeypatch.setattr("herml_plugin._common.gaussian.principal_axes", None)
    monkeypatch.setattr("herml_plugin._common.gaussian.gaussian_coupling", None)


@pytest.mark.parametrize("seed", range(10))
def test_any_shapes_scales_and_ridges_equal_the_dense_formulas(seed, gpu):
    random = np.random.default_rng(seed)
    dimension, ridge = random.integers(1, 90), 10 ** random.uniform(-5, -1)
    scale, offset = 10 ** random.uniform(-2, 1), random.normal()
    sets = [scale * (s + offset) for s in random_sets(random.integers(2, 100, 7), dimension, seed)]
    for other in (None, sets[:3]):
        expected = oracles.dense_kernels(sets, other, ridge)
        assert_exact(set_kernels(sets, other, ridge, device="cuda"), expected)


def test_degenerate_sets_equal_the_dense_formulas(gpu):
    for frames in awkward_sets().values():
        sets = [frames, *random_sets([10, 40], 30)]
        assert_exact(set_kernels(sets, device="cuda"), oracles.dense_kernels(sets))


@pytest.mark.parametrize("by_pairs", [False, True])
@pytest.mark.parametrize("room", [2**17, 2**21])
def test_each_route_is_exact_in_the_tiles_of_a_small_device(by_pairs, room, gpu, monkeypatch):
    monkeypatch.setattr(device, "room", lambda: room)
    monkeypatch.setattr(assembly, "_pairs_are_cheaper", lambda left, right: by_pairs)
    sets = random_sets([1, 4, 9, 10, 12] * 3, 70)
    for other in (None, sets[2:6]):
        assert_exact(set_kernels(sets, other, device="cuda"), oracles.dense_kernels(sets, other))


@pytest.mark.parametrize("dimension", [6, 120])
def test_mixtures_are_the_weighted_sums_of_their_components(dimension, gpu):
    made = [clustered_set(s, dimension, i) for i, s in enumerate([(30, 50), (60,), (25, 30, 35)])]
    ctx = LocalContext(device="cuda")
    models = GaussianModeler(1e-3, max_components=4).model([frames for frames, _ in made], ctx)
    logs = np.array(
        [sum(len(c) * oracles.statistics(c)[2] for c in parts) / len(s) for s, parts in made]
    ).reshape(3, -1)
    assert_exact(models.kernels(models, ctx, ["gaussian"]), (logs @ logs.T)[None])


def test_float32_is_close_and_only_on_request(gpu):
    sets = random_sets([30] * 20, 50)
    single = set_kernels(sets, precision="float32", device="cuda")
    assert 1e-10 < np.abs(single / oracles.dense_kernels(sets) - 1).max() < 1e-5


@pytest.fixture
def scores_on_the_cpu():
    return HERML().fit(*people_sets()).similarity(people_sets(seed=1)[0])


def test_the_estimator_scores_as_on_the_cpu(scores_on_the_cpu, gpu):
    scores = HERML(device="cuda").fit(*people_sets()).similarity(people_sets(seed=1)[0])
    assert_allclose(scores, scores_on_the_cpu, atol=1e-5)


def test_a_run_records_its_device_and_says_when_nothing_uses_it(gpu, herml, npz, tmp_path):
    command = "run", "identification", npz, "--folds", 1, "--device", "CUDA", "--method"
    used = herml(*command, "herml-sgm")
    assert (used.status, "Nothing in" in used.err) == (0, False)
    assert (
        json.loads((tmp_path / "results/results.json").read_text())["options"]["device"] == "cuda"
    )
    assert "Nothing in mean-cosine" in herml(*command, "mean-cosine").err


@pytest.mark.parametrize(("name", "message"), [("cuda", "finds no GPU"), ("tpu", "cpu or cuda")])
def test_a_device_that_is_not_there_is_refused(name, message, herml, npz, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for command in (("run", "identification", npz), ("fit", npz, "--out", "m")):
        done = herml(*command, "--device", name)
        assert (done.status, message in " ".join(done.err.split())) == (2, True)


def test_onnx_runtime_never_falls_back_to_the_cpu(tmp_path, monkeypatch):
    network = str(write_flattener(tmp_path / "n.onnx", [1, 3, 8, 8]))
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(HermlError, match="onnxruntime-gpu"):
        onnx_session(network, "cuda")
