"""False-accept rates on real faces of people whom neither network nor model has seen."""

import csv

import numpy as np
import pytest

from herml_protocols import Gallery, Model, load_sets
from portraits import real_network
from stranger_rates import by_person, fitted, shares, signers
from synthetic import real_data

pytestmark = pytest.mark.filterwarnings("ignore:Held-out accuracy is poor")


@pytest.fixture(scope="module")
def folds():
    """Each fold's model, and its sets by role and person."""
    loaded = load_sets(real_data("lfw-embeddings.npz"))
    by_fold = {}
    with real_data("splits/lfw-embeddings.csv").open() as file:
        for row in csv.DictReader(file):
            at = loaded.keys.index(row["set_id"])
            people = by_fold.setdefault(row["fold"], {}).setdefault(row["role"], {})
            people.setdefault(loaded.labels[at], []).append(loaded.sets[at])
    return [(Model.fit(roles["train"]), roles) for roles in by_fold.values()]


def share_named(cases):
    """The share of the strangers who get a name at --far 0.05."""
    named = []
    for model, known, strangers in cases:
        gallery = Gallery(model)
        gallery.enroll(known)
        probes = [frames for sets in strangers for frames in sets]
        named += [row["subject"] is not None for row in gallery.identify(probes, far=0.05)]
    return np.mean(named)


def test_identify_names_the_share_of_strangers_asked_for(folds):
    def halves(seed):
        for model, roles in folds:
            people = np.random.default_rng(seed).permutation(sorted(roles["gallery"]))
            known = {person: roles["gallery"][person] for person in people[::2]}
            yield model, known, [roles["probe"].get(person, []) for person in people[1::2]]

    shares = [share_named(halves(seed)) for seed in range(3)]
    print(f"strangers named: mean {np.mean(shares):.3f}, each {np.round(shares, 3)}")
    assert 0.025 <= np.mean(shares) <= 0.1


def test_a_gallery_of_the_training_people_does_so_too(folds):
    share = share_named((model, roles["train"], roles["probe"].values()) for model, roles in folds)
    print(f"strangers named: {share:.3f}")
    assert 0.025 <= share <= 0.1


def test_verify_accepts_the_share_of_different_pairs_asked_for(folds):
    accepted = []
    for model, roles in folds:
        people = [person for person, sets in roles["probe"].items() for _ in sets]
        sets = [frames for each in roles["probe"].values() for frames in each]
        different = np.triu(np.not_equal.outer(people, people))
        threshold = model.verify(*sets[:2], far=0.01)["threshold"]
        accepted += list(model.similarity(sets, sets)[different] >= threshold)
    print(f"pairs accepted: {np.mean(accepted):.4f}")
    assert 0.005 <= np.mean(accepted) <= 0.02


@pytest.mark.parametrize(("people", "draws"), [(10, 4), (100, 2), (1000, 1)])
def test_with_no_flag_a_gallery_of_photos_of_any_size_names_few_strangers(people, draws):
    wrong, right = shares(by_person("lfw-mobilefacenet.npz"), people, draws, most=500)
    assert (wrong <= 3, right >= 85) == (True, True), (wrong, right)


def test_so_does_one_of_cosines_that_crowd_towards_1():
    wrong, right = shares(by_person("lfw-embeddings.npz"), 10, 6, most=200)
    assert (wrong <= 4, right >= 20) == (True, True), (wrong, right)


@pytest.mark.parametrize(("task", "least_right"), [("lfw-far", 45), ("wlasl-far", 1)])
def test_so_does_one_with_a_model(task, least_right):
    model, people = fitted(task)
    wrong, right = shares(people, 10, 3, model=model, most=200)
    assert (wrong <= 4, right >= least_right) == (True, True), (wrong, right)


@pytest.mark.parametrize(("people", "far"), [(1, 0.01), (3, 0.05), (10, 0.01)])
def test_videos_against_photos_stay_within_twice_the_rate(people, far, monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    videos = signers(real_network(), fps=1)
    wrong, right = shares(videos, people, 8, far=far, encoder=real_network())
    assert (wrong <= 200 * far, right >= 95) == (True, True), (wrong, right)
