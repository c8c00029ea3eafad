import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

from harness import create
from herml_plugin._dcrl import losses
from herml_plugin._dcrl.losses import _MatrixLog, log_covariance, log_vector
from herml_plugin._dcrl.network import Network

RANDOM = np.random.default_rng(0)
# Four sets of 5 features each. Hadamard columns give exactly equal eigenvalues.
CASES = {
    "n < d": RANDOM.normal(size=(4, 3, 5)),
    "n > d": RANDOM.normal(size=(4, 8, 5)),
    "repeated": np.array([hadamard(8)[:, 1:6] * np.roll([1.0, 1, 1, 2, 3], k) for k in range(4)]),
}
PEOPLE = torch.tensor([0, 0, 1, 1])


def vectors_of(sets):
    return losses.set_vectors(sets.flatten(0, 1), [sets.shape[1]] * len(sets))


@pytest.mark.parametrize("case", CASES)
def test_gradcheck_of_softmax_regression(case):
    weights = torch.tensor(np.random.default_rng(1).normal(size=(2, 15)), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda sets, weights: losses.softmax_loss(vectors_of(sets), weights, PEOPLE),
        (torch.tensor(CASES[case], requires_grad=True), weights),
    )


@pytest.mark.parametrize("heat", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_gradcheck_of_graph_embedding(case, heat):
    sets, same = torch.tensor(CASES[case], requires_grad=True), PEOPLE[:, None] == PEOPLE
    start = losses.squared_distances(vectors_of(sets)).detach() / 2
    affinity = losses.affinities(start, same & ~torch.eye(4, dtype=bool), ~same, heat)
    assert affinity[0, 1] > 0 > affinity[0, 2] == affinity[2, 0]
    assert torch.autograd.gradcheck(
        lambda sets: losses.graph_loss(losses.squared_distances(vectors_of(sets)), affinity), sets
    )


def test_at_the_identity_the_gradient_is_the_symmetric_part():
    matrix, upstream = torch.eye(4, requires_grad=True), torch.arange(16.0).reshape(4, 4)
    _MatrixLog.apply(matrix).backward(upstream)
    assert_allclose(matrix.grad, (upstream + upstream.T) / 2)


@pytest.mark.parametrize("frames", [1, 21, 200])
@pytest.mark.parametrize("level", [0, 1])
def test_the_layer_equals_the_numba_logarithm_and_its_gradient_is_finite(frames, level, ctx):
    features = level * np.random.default_rng(0).normal(size=(frames, 160)).clip(0)
    (vector,) = create("set_modelers", "log-covariance").model([features], ctx).field("vector")
    tensor = torch.tensor(features, requires_grad=True)
    ours = log_covariance(tensor).detach().numpy()
    assert_allclose(
        np.r_[ours.diagonal(), 2**0.5 * ours[np.triu_indices(160, 1)]], vector, atol=1e-9
    )
    log_vector(tensor).square().sum().backward()
    assert tensor.grad.isfinite().all()


def test_a_shift_or_another_order_of_the_frames_changes_nothing():
    features = torch.tensor(CASES["n < d"][0])
    assert_allclose(log_vector(features.flip(0) + 1), log_vector(features), atol=1e-10)


def test_the_network_is_that_of_table_1():
    network = Network(torch.Generator())
    sizes = [sum(p.numel() for p in layer.parameters()) for layer in network.children()]
    assert (sizes, sum(sizes)) == ([980, 7240, 21660, 19280, 345760], 394_920)
    assert network(torch.zeros(2, 3, 55, 47)).shape == (2, 160)
