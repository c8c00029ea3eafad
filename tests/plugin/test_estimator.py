import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from estimator_conformance import unexplained_failures
from herml_plugin import HERML
from herml_protocols import HermlError, HermlWarning, run
from synthetic import all_pairs, people_sets, write_npz

SETS, LABELS = people_sets()
both_settings = pytest.mark.parametrize("tune", [True, False])


@both_settings
def test_transform_similarity_score_pairs_and_predict_agree(tune):
    model = HERML(tune=tune).fit(SETS, LABELS)
    probes, _ = people_sets(seed=1)
    scores = model.similarity(probes, SETS)
    distances = cdist(model.transform(probes), model.transform(SETS))
    assert_array_equal(np.argsort(-scores), np.argsort(distances))
    assert_array_equal(model.predict(probes), LABELS[scores.argmax(axis=1)])
    listed = model.score_pairs(probes + SETS, [[0, 32], [5, 40]])
    assert_allclose(listed, [scores[0, 0], scores[5, 8]])


@pytest.mark.parametrize(
    "names",
    [
        ["Zoë Ng", "007", "7", "=1+1", "b", "a", "<script>", "c"],
        [900, -3, 12, 5, 77, 0, 41, 8],
        [1, "1", 2, "b", 3.5, "d", 4, "e"],
    ],
)
def test_labels_of_any_kind_work_alike_and_come_back_as_given(names):
    labels = [names[person] for person in LABELS]
    model = HERML().fit(SETS, labels)
    assert model.predict(SETS).tolist() == labels
    assert set(model.classes_.tolist()) == set(names)
    assert_array_equal(model.similarity(SETS), HERML().fit(SETS, LABELS).similarity(SETS))


def test_one_3d_array_is_a_list_of_sets():
    equal = np.array([frames[:12] for frames in SETS])
    from_array, from_list = (HERML().fit(s, LABELS).transform(s) for s in (equal, list(equal)))
    assert_array_equal(from_array, from_list)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.full((3, 16), np.nan), "Set 5 has NaN or infinity in frame 0"),
        (np.vstack([np.ones(16), np.full(16, -np.inf)]), "Set 5 has NaN or infinity in frame 1"),
        (np.empty((0, 16)), "Set 5 is empty"),
        (np.ones((3, 15)), "Set 5 has 15 values a frame, but set 0 has 16"),
        (np.ones((3, 4, 4)), "Set 5 has shape .* flatten"),
        (np.ones(16), "Set 5 has shape"),
        ([[1, 2], [3]], "Set 5 has frames of unequal length"),
        (np.full((3, 16), "a"), "Set 5 holds .* not real numbers"),
        (np.full((3, 16), 1e200), "Set 5 has values above"),
    ],
)
def test_a_bad_set_is_named(bad, message):
    with pytest.raises(HermlError, match=message):
        HERML().fit([*SETS[:5], bad, *SETS[6:]], LABELS)


@both_settings
@pytest.mark.parametrize("labels", [np.arange(32), np.zeros(32)])
def test_one_set_a_person_or_one_person_says_what_training_needs(labels, tune):
    with pytest.raises(HermlError, match=r"two people, and two sets.*mean-cosine"):
        HERML(tune=tune).fit(SETS, labels)


def test_other_misuse_is_explained():
    with pytest.raises(NotFittedError):
        HERML().predict(SETS)
    with pytest.raises(HermlError, match="one label for each of the 32 sets"):
        HERML().fit(SETS, LABELS[1:])
    with pytest.raises(HermlError, match="Set 31 has no usable label"):
        HERML().fit(SETS, [*LABELS[1:], np.nan])
    with pytest.raises(HermlError, match="prior must be one of"):
        HERML(tune=False, prior="flat").fit(SETS, LABELS)
    with pytest.raises(HermlError, match="both same-person and different-person pairs"):
        HERML().fit_pairs(SETS, [[0, 1]], [True])
    with pytest.raises(HermlError, match="all alike"):
        HERML(tune=False).fit([SETS[0]] * 32, LABELS)
    model = HERML().fit(SETS, LABELS).fit_pairs(SETS, *all_pairs(LABELS))
    with pytest.raises(HermlError, match="predict needs labels"):
        model.predict(SETS)
    with pytest.raises(HermlError, match="fitted on 16"):
        model.transform([np.ones((2, 3))])


@both_settings
def test_the_same_clip_as_two_people_warns_and_training_ends(tune):
    sets, labels = [*SETS, SETS[0]], np.append(LABELS, 3)
    with pytest.warns(HermlWarning, match="Sets 0 and 32 .* identical"):
        by_labels = HERML(tune=tune).fit(sets, labels)
    with pytest.warns(HermlWarning, match="Sets 0 and 32 .* identical"):
        by_pairs = HERML(tune=tune).fit_pairs(sets, *all_pairs(labels))
    assert_array_equal(by_labels.predict(SETS[1:]), LABELS[1:])
    assert np.isfinite(by_pairs.similarity(sets)).all()


@pytest.mark.parametrize(
    ("people", "sets", "asked", "used"),
    [(6, 2, "auto", "person"), (6, 3, "auto", "person"), (5, 3, "auto", "set"),
     (6, 3, "set", "set")],
)  # fmt: skip
def test_the_inner_split_follows_the_data(people, sets, asked, used):
    assert HERML(split=asked).fit(*people_sets(people, sets)).chosen_["split"] == used


def test_a_split_that_the_data_cannot_give_is_pointed_out():
    with pytest.warns(HermlWarning, match="hold out by set; tuning by person"):
        HERML(split="set").fit(*people_sets(6, 2))


@both_settings
def test_sets_in_no_pair_play_no_part_in_training(tune):
    pairs, same = all_pairs(LABELS[:24])
    alone = HERML(tune=tune).fit_pairs(SETS[:24], pairs, same)
    among = HERML(tune=tune).fit_pairs([30 * s for s in SETS[24:]] + SETS[:24], pairs + 8, same)
    assert_array_equal(alone.similarity(SETS), among.similarity(SETS))


def test_levels_as_uint8_and_as_floats_are_not_mixed_in_silence():
    levels = [(100 + 10 * frames).astype(np.uint8) for frames in SETS]
    with pytest.raises(HermlError, match=r"Set 31 is float64 .* other sets are uint8"):
        HERML().fit([*levels[:31], levels[31] * 1.0], LABELS)
    model = HERML().fit(levels, LABELS)
    with pytest.raises(HermlError, match="the training sets were uint8"):
        model.predict([levels[0] * 1.0])
    assert model.predict([levels[5] / 255]) == LABELS[5]
    floats = [frames * 1.0 for frames in levels]
    model = HERML().fit(floats, LABELS)
    assert_array_equal(model.transform(levels), model.transform(floats))


def test_too_little_data_is_not_tuned_on_and_says_so():
    sets, labels = people_sets(people=5, sets=2)
    with pytest.warns(HermlWarning, match="whitened mean at shrinkage 0.5"):
        model = HERML().fit(sets, labels)
    assert model.chosen_["weights"] == {"whitened": 1.0}
    assert_array_equal(model.predict(sets), labels)


def test_the_weights_go_to_the_statistic_that_tells_people_apart():
    random = np.random.default_rng(0)
    sets = [frames - frames.mean(axis=0) + random.normal(size=16) for frames in SETS]
    model = HERML().fit(sets, LABELS)
    weights = model.chosen_["weights"]
    assert weights["covariance"] + weights["gaussian"] > 0.7
    assert sum(weights.values()) == pytest.approx(1)


def test_the_estimator_chooses_as_the_method_does(tmp_path):
    rows = [f"1,{k},train" for k in range(24)] + ["1,24,gallery", "1,25,probe"]
    (tmp_path / "splits.csv").write_text("\n".join(["fold,set_id,role", *rows]))
    data = write_npz(tmp_path / "sets.npz", SETS, LABELS)
    results = run("identification", data, ["herml", "herml-sgm"], splits=tmp_path / "splits.csv")
    for method, tune in (("herml", True), ("herml-sgm", False)):
        chosen = results["methods"][method]["folds"][0]["chosen"]
        assert HERML(tune=tune).fit(SETS[:24], LABELS[:24]).chosen_ == chosen


def test_scikit_learns_estimator_checks():
    assert unexplained_failures() == {}


def test_arguments_go_by_scikit_learns_names_and_by_ours():
    theirs, ours = HERML().fit(X=SETS, y=LABELS), HERML().fit(sets=SETS, labels=LABELS)
    assert_array_equal(theirs.predict(X=SETS), ours.predict(probes=SETS))
    assert theirs.score(X=SETS, y=LABELS) == 1
    assert_array_equal(HERML().fit_transform(X=SETS, y=LABELS), ours.transform(X=SETS))
    assert_array_equal(HERML().fit_transform(SETS, labels=LABELS), ours.transform(sets=SETS))
    with pytest.raises(TypeError, match="X or sets, not both"):
        HERML().fit(SETS, LABELS, X=SETS)


def test_a_pipeline_can_name_its_output():
    pytest.importorskip("pandas")
    pipeline = make_pipeline(HERML()).set_output(transform="pandas")
    table = pipeline.fit_transform(SETS, LABELS)
    assert list(table) == list(pipeline.get_feature_names_out())
    assert table.columns[0] == "herml0"
    assert_array_equal(table, HERML().fit(SETS, LABELS).transform(SETS))


def test_it_works_in_scikit_learns_tools_with_sets_of_unequal_length():
    pipeline = make_pipeline(HERML(tune=False), KNeighborsClassifier(1))
    assert cross_val_score(pipeline, SETS, LABELS, cv=2).min() > 0.9
    search = GridSearchCV(HERML(tune=False), {"zeta": [0.1, 1.0]}, cv=2, error_score="raise")
    restored = pickle.loads(pickle.dumps(search.fit(SETS, LABELS).best_estimator_))
    assert_array_equal(restored.predict(SETS), LABELS)
