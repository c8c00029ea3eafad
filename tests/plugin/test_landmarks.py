"""Learning from more sets than the kernels are taken against."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from harness import Fitted
from herml_plugin import HERML
from herml_plugin._common.solver import Solver
from herml_plugin._herml import cosine_learner, fusion, joint_space
from herml_plugin._herml.joint_space import JointSpace
from herml_protocols import Pipeline, run
from herml_protocols.hookspecs import HermlError, HermlWarning, LocalContext, Supervision
from synthetic import all_pairs, people_sets

approximate = pytest.mark.filterwarnings("ignore:Training on .* is approximate")


def moving_people(people, seed):
    """Four sets a person. Only the way that a person moves tells them apart."""
    random, shared = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(6, 12))
    sets = []
    for _ in range(people):
        own = random.normal(size=(2, 12))
        for _ in range(4):
            scene = 2 * random.normal(size=(2, 6)) @ shared
            axes = np.r_[own + 0.4 * random.normal(size=own.shape), scene]
            sets.append(random.normal(size=(25, 4)) @ axes + random.normal(size=12))
    return sets, np.arange(4 * people) // 4


def rank1(model, sets, labels):
    return np.mean(labels[::4][model.similarity(sets, sets[::4]).argmax(axis=1)] == labels)


def test_the_solver_in_coordinates_gives_the_iterates_on_grams(ctx):
    random = np.random.default_rng(0)
    points = [random.normal(size=(30, width)) / np.sqrt(2 * width) for width in (3, 8, 20)]
    for each in points:
        each[29] = each[0]  # a pair that no metric can part
    pairs, same = all_pairs(np.arange(30) // 3)
    problem = pairs, same, np.where(same, 0.1, 0.9), ctx
    solver = Solver(gamma=1.0, max_sweeps=4, tol=0)
    on_grams = solver.solve(np.array([each @ each.T for each in points]), *problem)
    assert np.mean(on_grams.duals > 0) > 0.2
    assert_allclose(solver.solve_in_coordinates(points, *problem).duals, on_grams.duals, atol=1e-9)


def test_landmarks_that_span_the_kernels_give_the_exact_metric(ctx):
    sets, labels = people_sets(people=15, dimension=3)  # the logarithms have 6 and 10 entries
    models, supervision = Fitted("herml").model(sets), Supervision.from_labels(labels)

    def learned_gram(count, gamma):
        space = JointSpace(models, supervision, ctx, statistics="covariance", landmarks=count)
        embedding = space.learn(0.1, 0.3, Solver(gamma, 3, 0))[0]["covariance"]
        vectors = embedding(models.kernels(space.anchors, ctx, ["covariance"])[0])
        return len(space.anchors), vectors @ vectors.T

    (few, approximate), (many, exact) = learned_gram(20, 1), learned_gram(None, 20 / 60)
    assert (few, many) == (20, 60)
    assert_allclose(approximate, exact, atol=1e-7)


@approximate
def test_all_sets_with_landmarks_beat_the_landmarks_alone():
    sets, labels = moving_people(100, seed=1)
    test = moving_people(100, seed=2)
    whole, alone = HERML(landmarks=100).fit(sets, labels), HERML().fit(sets[:100], labels[:100])
    assert rank1(whole, *test) > rank1(alone, *test) + 0.02
    assert rank1(alone, *test) > rank1(HERML(statistics="mean").fit(sets, labels), *test) + 0.1


@pytest.mark.parametrize("tune", [True, False])
def test_approximation_is_announced_and_recorded_and_the_same_for_any_jobs(tune):
    sets, labels = moving_people(20, seed=1)
    with pytest.warns(HermlWarning, match="80 sets is approximate.* 24 landmarks"):
        one, three = (HERML(tune=tune, landmarks=24, n_jobs=n).fit(sets, labels) for n in (1, 3))
    assert one.chosen_["landmarks"] == 24
    assert len(one._fitted.metric.anchors) == 24
    assert_array_equal(one.similarity(sets), three.similarity(sets))
    exact = HERML(tune=tune, landmarks=80).fit(sets, labels)
    assert_array_equal(exact.transform(sets), HERML(tune=tune).fit(sets, labels).transform(sets))


@pytest.mark.parametrize("from_pairs", [False, True])
def test_a_large_fit_takes_no_kernel_of_all_sets_yet_whitens_with_all(from_pairs, monkeypatch):
    for module, name, size in [
        (joint_space, "MOST_EXACT", 100),
        (joint_space, "_USUAL_LANDMARKS", 10),
        (joint_space, "_FEWEST_CONSTRAINED", 100),
        (cosine_learner, "MOST_EXACT", 100),
        (cosine_learner, "_SAMPLED_SETS", 90),
    ]:
        monkeypatch.setattr(module, name, size)
    sets, labels = people_sets(people=60, noise=0.6)
    supervision = Supervision.from_labels(labels)
    if from_pairs:
        pairs, same = all_pairs(labels)
        kept = same | (np.random.default_rng(0).random(len(same)) < 0.02)
        supervision = Supervision.from_pairs(len(sets), pairs[kept], same[kept])
    kernels, shapes = type(Fitted("herml").modeler.kernels), []
    compute = kernels.__call__

    def recording(self, rows, columns, *rest):
        shapes.append((len(rows), len(columns)))
        return compute(self, rows, columns, *rest)

    monkeypatch.setattr(kernels, "__call__", recording)
    with pytest.warns(HermlWarning) as said:
        metric = Fitted("herml", sets, supervision).metric
    assert "10 landmarks, and learn from 100 of the sets" in str(said[0].message)
    assert "tuned on a sample of 90" in str(said[1].message)
    assert np.max(shapes, axis=0).tolist() == [100, 10]
    means = np.mean([each.mean(axis=0) for each in sets], axis=0)
    assert_allclose(metric.embeddings["whitened"].centre, means)


def test_a_refit_on_fewer_sets_keeps_to_landmarks(monkeypatch):
    monkeypatch.setattr(joint_space, "MOST_EXACT", 70)
    monkeypatch.setattr(joint_space, "_USUAL_LANDMARKS", 20)
    sets, labels = moving_people(20, seed=1)
    supervision, some = Supervision.from_labels(labels), np.arange(60)
    with pytest.warns(HermlWarning, match="approximate"):
        fitted = Fitted("herml", sets, supervision)
    assert len(fitted.refit(fitted.model(sets)[some], supervision.take(some)).metric.anchors) == 20


@pytest.mark.parametrize("method", ["herml:landmarks=all", "herml-sgm", "cdl", "cdl:learner=pls"])
def test_exact_learning_that_cannot_fit_is_refused_from_the_counts_alone(method):
    ctx, counts = LocalContext(memory_limit=8 * 10**9), [10] * 100_000
    Pipeline.of("herml", ctx=ctx).require_room(counts, counts, 128)
    with pytest.raises(HermlError, match="Learning from 100,000 sets would take"):
        Pipeline.of(method, ctx=ctx).require_room(counts, counts, 128)


@pytest.mark.parametrize("value", ["many", 1, -5, 2.5, "9" * 5000])
def test_a_bad_number_of_landmarks_is_refused(value):
    with pytest.raises(HermlError, match="landmarks must be auto, all, or a whole number"):
        HERML(landmarks=value).fit(*people_sets())


def test_tuning_stops_after_three_sweeps_unless_told_otherwise():
    sets, labels = moving_people(20, seed=1)

    def scores(**options):
        return HERML(**options).fit(sets, labels).similarity(sets)

    assert_array_equal(scores(), scores(max_sweeps=3))
    assert_array_equal(scores(early_stop=False), scores(tol=0.001000001))
    assert not np.allclose(scores(early_stop=False), scores())


def test_the_papers_bounds_come_from_typical_sets_and_not_from_the_landmarks(ctx):
    sets, labels = people_sets(people=50, dimension=64)
    models, supervision = Fitted("herml").model(sets), Supervision.from_labels(labels)
    space = JointSpace(models, supervision, ctx, statistics="covariance", landmarks=40)
    assert space.starting_distances().mean() == pytest.approx(1, abs=0.3)


@approximate
def test_the_papers_distance_refuses_landmarks_that_would_be_enrolled(npz, tmp_path):
    rows = [f"1,{k},train" for k in range(48) if k % 6 < 3]
    rows += [f"1,{k},{'gallery' if k % 6 < 4 else 'probe'}" for k in range(48) if k % 6 > 1]
    (partly := tmp_path / "s.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    for splits in (None, partly):
        with pytest.raises(HermlError, match="cannot use landmarks"):
            run("identification", npz, "herml-sgm:landmarks=8", splits=splits)
    sets, labels = people_sets()
    fitted = HERML(tune=False, landmarks=8).fit(sets, labels)
    with pytest.raises(HermlError, match="cannot use landmarks"):
        fitted.predict(sets)
    assert run("identification:people=unseen", npz, "herml-sgm:landmarks=8", folds=1)["results"]


def test_the_brief_search_solves_a_third_as_often_and_chooses_as_the_full_one(monkeypatch):
    sets, labels = moving_people(60, seed=1)
    sweeps, solve = [], Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda s, *a: sweeps.append(s.max_sweeps) or solve(s, *a))
    full = HERML().fit(sets, labels).chosen_
    assert sweeps == [3] * (4 * 3 + 6 + 1)  # each bound on one draw, the best on two more, the fit
    for module in (fusion, cosine_learner):
        monkeypatch.setattr(module, "FEW_SETS", 200)
    brief = HERML().fit(sets, labels).chosen_
    assert sweeps[19:] == [1] * (4 + 2) + [3]
    assert brief["bound"] == full["bound"]
    assert brief["weights"] == pytest.approx(full["weights"], abs=0.05)


def test_bounds_are_tried_on_a_sample_of_many_sets_and_the_fit_says_so(monkeypatch):
    sets, labels = moving_people(60, seed=1)
    sizes, space = [], fusion.JointSpace
    monkeypatch.setattr(
        fusion, "JointSpace", lambda m, *a, **k: sizes.append(len(m)) or space(m, *a, **k)
    )
    monkeypatch.setattr(fusion, "_MOST_A_TRIAL", 100)
    for module in (fusion, cosine_learner):
        monkeypatch.setattr(module, "FEW_SETS", 200)
    with pytest.warns(HermlWarning, match="samples of 100 of the training sets"):
        HERML().fit(sets, labels)
    assert sizes == [100, 100, 100, 240]
