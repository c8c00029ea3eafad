"""Frames of unequal worth, and stills beside clips."""

from contextlib import nullcontext
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import oracles
from harness import Fitted, create
from herml_plugin import HERML
from herml_plugin._common import log_kernels
from herml_plugin._herml.whitening import Whitenings, _scatter_within_sets
from herml_protocols import HermlError, HermlWarning, ImageSet, Pipeline, run
from herml_protocols.hookspecs import Supervision
from kernel_cases import assert_exact, clustered_set, random_sets
from synthetic import all_pairs, measure, people_sets, uneven_sets, write_npz

SETS, LABELS = uneven_sets()


def units(frames):
    return frames / np.linalg.norm(frames, axis=1, keepdims=True)


def by_quality(sets):
    return [ImageSet(units(frames), quality=np.linalg.norm(frames, axis=1)) for frames in sets]


def rank_1(fitted, sets, labels):
    scores = fitted.scores(sets)
    np.fill_diagonal(scores, -np.inf)
    return np.mean(labels[scores.argmax(axis=1)] == labels)


@pytest.mark.parametrize("dimension", [5, 40])
@pytest.mark.parametrize("weighting", ["media", "length3", "quality2.5"])
def test_weighted_kernels_and_scatter_equal_the_dense_formulas(weighting, dimension, ctx):
    random, sets, dense, scatter = np.random.default_rng(0), [], [], 0
    for frames in random_sets([3, 9, 30], dimension):
        quality, media = random.uniform(0.1, 1, len(frames)), random.integers(3, size=len(frames))
        sets.append(ImageSet(frames, quality=quality, media=media))
        weights = 1 / np.bincount(media)[media]
        if weighting == "length3":
            weights, frames = weights * np.linalg.norm(frames, axis=1) ** 3, units(frames)
        elif weighting != "media":
            weights *= quality**2.5
        dense.append(oracles.statistics(frames, weights=weights))
        scatter += np.cov(frames.T, aweights=weights, bias=True)
    models = create("set_modelers", "gaussian", weighting=weighting).model(sets, ctx)
    flat = [np.reshape(each, (3, -1)) for each in zip(*dense, strict=True)]
    assert_exact(models.kernels(models, ctx), np.array([each @ each.T for each in flat]))
    assert_allclose(_scatter_within_sets(models), scatter, atol=1e-12)


def test_a_mixture_weighs_its_components_and_their_frames(ctx):
    frames, clusters = clustered_set((30, 50), 6, 0)
    quality = np.random.default_rng(0).uniform(0.2, 1, 80)
    modeler = create("set_modelers", "mixture", weighting="quality1")
    models = modeler.model([ImageSet(frames, quality=quality)], ctx)
    log = sum(
        weights.sum() / quality.sum() * oracles.statistics(cluster, weights=weights)[2]
        for cluster, weights in zip(clusters, np.split(quality, [30]), strict=True)
    )
    assert models.kernels(models, ctx, ["gaussian"]).item() == pytest.approx(np.sum(log**2), 1e-8)


@pytest.mark.parametrize(
    ("quality", "kept"),
    [([0, 0, 0], [0, 1, 2]), ([-1, -2, -3], [0, 1, 2]), ([2, -1, 2], [0, 2]), ([1, 1e-9, 0], [0])],
)
def test_frames_of_no_quality_drop_out_unless_all_would(quality, kept, ctx):
    (frames,) = random_sets([3], 6)
    modeler = create("set_modelers", "gaussian", weighting="quality3")
    with pytest.warns(HermlWarning, match="negative") if min(quality) < 0 else nullcontext():
        models = modeler.model([ImageSet(frames, quality=quality)], ctx)
    assert_exact(models.kernels(models, ctx), oracles.dense_kernels([frames[kept]]))


@pytest.mark.parametrize(("prepare", "source"), [(list, "length"), (by_quality, "quality")])
def test_herml_finds_the_weights_that_help_and_stores_them(prepare, source):
    fitted, (others, labels) = Fitted("herml", prepare(SETS), LABELS), uneven_sets(150, seed=1)
    equal = Fitted("herml", prepare(SETS), LABELS, weighting="equal")
    assert fitted.chosen["modeler.weighting"].startswith(source)
    others = prepare(others)
    assert rank_1(fitted, others, labels) > rank_1(equal, others, labels) + 0.05
    restored = Pipeline.of("herml").restore(fitted.state())
    assert_allclose(restored.score(others), fitted.scores(others), atol=1e-12)
    assert_allclose(HERML().fit(prepare(SETS), LABELS).similarity(others), restored.score(others))


def test_a_quality_that_tells_nothing_is_not_used():
    random = np.random.default_rng(0)
    sets = [ImageSet(units(frames), quality=random.random(8)) for frames in SETS]
    assert Fitted("herml", sets, LABELS).chosen["modeler.weighting"] == "media"


def test_models_that_are_given_keep_the_weighting_that_made_them():
    pipeline = Pipeline.of("herml")
    assert pipeline.fit(pipeline.model(SETS), LABELS).chosen["modeler.weighting"] == "media"


def test_a_long_video_does_not_outvote_photos_though_training_had_no_media():
    sets, labels = people_sets()
    mixed = np.vstack([sets[0][:4], np.tile(sets[4], (5, 1))])
    probes = [mixed, ImageSet(mixed, media=np.minimum(np.arange(len(mixed)), 4))]
    assert labels[Fitted("herml", sets, labels).scores(probes, sets).argmax(axis=1)].tolist() == [
        1,
        0,
    ]


def test_a_missing_quality_and_a_wrong_weighting_are_named():
    with pytest.warns(HermlWarning, match="no such column"):
        Pipeline.of("herml:weighting=quality1").model(SETS)
    with pytest.warns(HermlWarning) as caught:
        Pipeline.of("herml:weighting=quality1+quality3").fit(SETS, LABELS)
    assert "modeler.weighting are alike" in str(caught[0].message)
    for wrong in ("length", "media+size2", "quality101"):
        with pytest.raises(HermlError, match="as in length4"):
            Pipeline.of(f"herml:weighting={wrong}").check(Supervision.from_labels(LABELS))


@pytest.mark.parametrize(("sets", "assemblies"), [(list(map(units, SETS)), 1), (SETS, 2)])
def test_folds_and_methods_that_weigh_alike_share_their_kernels(
    sets, assemblies, tmp_path, monkeypatch
):
    multiply, symmetric = log_kernels.inner_products, []

    def counted(rows, columns, *rest):
        symmetric.append(rows is columns)
        return multiply(rows, columns, *rest)

    monkeypatch.setattr(log_kernels, "inner_products", counted)
    data, methods = (
        write_npz(tmp_path / "a.npz", sets, LABELS),
        ["herml-sgm", "herml:weighting=media+length3"],
    )
    results = run("identification:people=unseen", data, methods, folds=3)
    assert sum(symmetric) == assemblies
    chosen = {
        fold["chosen"]["modeler.weighting"] for fold in results["methods"][methods[1]]["folds"]
    }
    assert chosen == {"media" if assemblies == 1 else "length3"}


def test_each_fold_scores_as_a_pipeline_fitted_on_it_alone_whatever_the_others_choose(tmp_path):
    # Only the second fold trains on frames whose length tells their worth.
    sets, labels = uneven_sets(30)
    sets[:30] = map(units, sets[:30])
    rows = [f"{k // 30},{k},train" for k in range(60)]
    rows += [f"{f},{k},{'probe' if k % 3 else 'gallery'}" for f in (0, 1) for k in range(60, 90)]
    (tmp_path / "splits.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    data = write_npz(tmp_path / "a.npz", sets, labels)
    results = run("identification", data, ["herml"], splits=tmp_path / "splits.csv")
    probes, rates = [k for k in range(60, 90) if k % 3], []
    for fold, train in zip(results["methods"]["herml"]["folds"], np.s_[:30, 30:60], strict=True):
        alone = Fitted("herml", sets[train], labels[train])
        assert (fold["chosen"]["modeler.weighting"] == "media") == (train.stop == 30)
        assert fold["chosen"]["weights"] == pytest.approx(alone.chosen["weights"], abs=1e-4)
        best = alone.scores([sets[k] for k in probes], sets[60::3]).argmax(axis=1)
        rates.append(np.mean(labels[60::3][best] == labels[probes]))
    assert measure(results, "rank1")["mean"] == pytest.approx(np.mean(rates))


@pytest.mark.parametrize("prepare", [list, by_quality])
def test_quality_pool_is_the_cosine_of_weighted_unit_frames(prepare):
    for power, name in ((1, "quality-pool"), (2.5, "quality-pool:power=2.5")):
        pooled = units(np.array([np.linalg.norm(s, axis=1) ** power @ units(s) for s in SETS]))
        assert_allclose(Pipeline.of(name).score(prepare(SETS)), pooled @ pooled.T, atol=1e-12)
    assert Fitted("quality-pool", prepare(SETS), LABELS).chosen["modeler.power"] > 1


def test_a_still_scores_on_the_scale_of_a_clip_where_covariances_carry_the_weight():
    sets, labels = people_sets(noise=3)
    fitted = Fitted("herml", sets, labels, weighting="equal")
    assert fitted.chosen["weights"]["covariance"] + fitted.chosen["weights"]["gaussian"] > 0.5
    both = [sets[0], sets[0].mean(axis=0, keepdims=True)]
    assert_allclose(fitted.scores(both), 1)
    assert_allclose(fitted.scores(both, pairs=[[0, 1], [1, 0], [1, 1]]), 1)


@pytest.mark.parametrize("from_pairs", [False, True])
def test_stills_get_the_settings_that_suit_them(from_pairs):
    """Clips vary along half of the axes and stills along the others, so whitening misleads."""
    random, labels = np.random.default_rng(0), np.repeat(range(24), 3)
    looks, of_clips = random.normal(size=(24, 1, 16))[labels], np.arange(16) < 8
    sets = list(looks + random.normal(size=(72, 1, 16)) * np.where(of_clips, 1, 0.02))
    sets = [s + random.normal(size=(6, 16)) * np.where(of_clips, 8, 0.02) for s in sets]
    sets[::3] = looks[::3] + random.normal(size=(24, 1, 16)) * np.where(of_clips, 0, 1.5)
    supervision = Supervision.from_pairs(72, *all_pairs(labels)) if from_pairs else labels
    chosen = Fitted("herml", sets, supervision, weighting="equal").chosen
    assert chosen["stills"]["shrinkage"]["whitened"] > chosen["shrinkage"]["whitened"]


def test_a_refit_that_reuses_an_inner_folds_whitening_equals_one_that_does_not(monkeypatch):
    fitted, supervision = Fitted("herml", SETS, LABELS), Supervision.from_labels(LABELS)
    rest = np.setdiff1d(range(len(SETS)), supervision.folds_by_person(0)[1])
    training = fitted.model(SETS)[rest], supervision.take(rest)
    forgetful = copy(fitted.learner)
    forgetful._whitenings = {}
    anew = replace(fitted.pipeline, learner=forgetful).refit(*training).score(SETS)
    monkeypatch.setattr(Whitenings, "of", None)
    assert_allclose(fitted.refit(*training).score(SETS), anew, atol=1e-8)


def test_the_papers_method_can_choose_zeta():
    sets, labels = people_sets(noise=1.5)
    tuned = Fitted("herml-sgm", sets, labels, zeta="1000+0.5")
    assert tuned.chosen["learner.zeta"] == 0.5
    assert_allclose(tuned.scores(sets), Fitted("herml-sgm", sets, labels, zeta=0.5).scores(sets))
    assert HERML(tune=False, zeta="1000+0.5").fit(sets, labels).chosen_["learner.zeta"] == 0.5


def test_herml_searches_its_other_candidates_after_the_weighting():
    # A ridge this large hides the covariances, which alone tell these people apart.
    chosen = Fitted("herml", *people_sets(noise=3), ridge="1e+6+0.001").chosen
    assert chosen["modeler.ridge"] == 0.001
    assert Fitted("herml", SETS, LABELS, gamma="1+10").chosen["modeler.weighting"] != "media"
