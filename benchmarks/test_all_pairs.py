"""A constraint on every pair: the learner's Newton steps against the release's sweeps."""

import numpy as np
import pytest

from herml_plugin import set_kernels
from herml_plugin._common.solver import Solver
from herml_protocols.hookspecs import LocalContext, single_threaded_blas
from shapes import Faces, python

# Saves the learned Gram matrices, and gives the seconds that they took once the code was compiled.
SWEEPS = """import time, warnings
import numpy as np
from herml_plugin import learn_metric
warnings.simplefilter("ignore")
grams, pairs, same, bounds = np.load("problem.npz").values()
learn_metric(grams, pairs[:99], same[:99], bounds[:99])
began = time.perf_counter()
result = learn_metric(grams, pairs, same, bounds, max_sweeps=30, tol=0)
print(time.perf_counter() - began)
np.save("learned.npy", result.grams)"""


def squared_distances(gram):
    return np.diag(gram)[:, None] + np.diag(gram) - 2 * gram


def objective(points, metrics, signs, bounds):
    """Eq. 19, with the best slacks."""
    priors = [np.trace(each) - np.linalg.slogdet(each)[1] - len(each) for each in metrics]
    gram = np.mean([x @ each @ x.T for x, each in zip(points, metrics, strict=True)], axis=0)
    ratios = squared_distances(gram) / bounds
    ratios = ratios[signs * (ratios - 1) > 0]
    return np.mean(priors) + np.sum(ratios - np.log(ratios) - 1) / 2


def test_all_pairs_of_900_sets(checkout_of, benchmark, tiny, note, verdict, tmp_path):
    if tiny:
        pytest.skip("the release must compile its kernels, which has no tiny size")
    faces, people = Faces(20, 1280), np.arange(900) // 3
    grams = set_kernels([faces.draw(person) for person in people])
    first, second = np.triu_indices(len(people), 1)
    grams /= np.array([squared_distances(g)[first, second].mean() for g in grams])[:, None, None]
    start, same = squared_distances(grams.mean(axis=0))[first, second], people[:, None] == people
    bounds = start.mean() + np.where(same, -1, 1) * start.std()
    signs, points = np.where(same, 1.0, -1.0) - np.eye(len(people)), np.linalg.cholesky(grams)
    pairs = np.random.default_rng(0).permutation(np.column_stack([first, second]))
    np.savez(tmp_path / "problem.npz", grams, pairs, same[*pairs.T], bounds[*pairs.T])

    swept_seconds = float(python(checkout_of("3b73f69"), tmp_path, "-c", SWEEPS))
    solve = single_threaded_blas()(Solver(gamma=1.0, max_sweeps=30, tol=1e-3).solve_all_pairs)
    roots, _ = benchmark.pedantic(solve, (list(points), signs, bounds, LocalContext()), rounds=3)

    inverses = np.linalg.inv(points)
    swept = inverses @ np.load(tmp_path / "learned.npy") @ inverses.transpose(0, 2, 1)
    ours, theirs = (objective(points, m, signs, bounds) for m in ([w @ w.T for w in roots], swept))
    note(objective=ours, objective_of_30_sweeps=theirs)
    assert ours <= theirs
    verdict(swept_seconds, 4)
