"""Models and galleries too large to compare every set with every other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from herml_protocols import Gallery, HermlWarning, Model
from herml_protocols._recognition import roster
from herml_protocols._recognition.model import fitted_of
from herml_protocols._scoring import calibration
from herml_protocols.pipeline import Pipeline
from synthetic import people_sets


def crowd(people, seed=0):
    sets, _ = people_sets(people, frames=(4, 4), dimension=8, noise=0.5, seed=seed)
    return {f"p{seed}-{k}": sets[4 * k : 4 * k + 4] for k in range(people)}


def enrolled(model, clips):
    gallery = Gallery(model)
    gallery.enroll(clips)
    return gallery


def strangers_scores(gallery):
    return dict(zip(gallery._roster.entries, gallery._roster.as_strangers, strict=True))


@pytest.fixture(autouse=True)
def any_accuracy(monkeypatch):
    monkeypatch.setattr("herml_protocols._recognition.training._POOR_ACCURACY", 0)


def test_a_model_keeps_only_each_sets_rivals_and_sets_the_same_thresholds(monkeypatch):
    clips = crowd(60)
    model = Model.fit(clips, "mean-lda")
    assert fitted_of(model).state["calibration"]["scores"].shape == (240, 100)
    monkeypatch.setattr(calibration, "_RIVALS", 240)
    whole = Model.fit(clips, "mean-lda")
    assert fitted_of(whole).state["calibration"]["scores"].shape == (240, 240)
    assert enrolled(model, clips).threshold(0.1) == enrolled(whole, clips).threshold(0.1)
    # Where none of a set's rivals is enrolled, its bound makes the threshold stricter.
    few = dict(list(clips.items())[:3])
    kept, true = (enrolled(each, few)._roster.as_strangers for each in (model, whole))
    assert (kept >= true).all()


def test_thresholds_from_a_sample_of_the_training_sets_hold_for_strangers(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_COMPARED", 300)
    monkeypatch.setattr(calibration, "SAMPLED", 300)
    model = Model.fit(crowd(200), "mean-lda")
    assert fitted_of(model).state["calibration"]["scores"] is None
    firsts = [clips[0] for clips in crowd(300, seed=1).values()]
    scores = fitted_of(model).pipeline.score(firsts)[np.triu_indices(300, 1)]
    threshold = model.verify(*firsts[:2], far=0.05)["threshold"]
    assert np.mean(scores >= threshold) == pytest.approx(0.05, abs=0.015)


def test_a_large_gallery_samples_its_strangers_whatever_the_order(monkeypatch):
    clips = crowd(50)
    model = Model.fit(crowd(6, seed=1), "mean-cosine")
    true = strangers_scores(enrolled(model, clips))
    monkeypatch.setattr(roster.Registrar.completed, "__defaults__", (60,))
    grown = enrolled(model, dict(list(clips.items())[25:]) | crowd(10, seed=2))
    grown.enroll(dict(list(clips.items())[:25]))
    for person in crowd(10, seed=2):
        grown.remove(person)
    sampled = {e: s for e, s in strangers_scores(grown).items() if not np.isnan(s)}
    at_once = strangers_scores(enrolled(model, clips))
    assert sampled.keys() == {entry for entry, score in at_once.items() if not np.isnan(score)}
    assert len(sampled) == 60
    assert_allclose(list(sampled.values()), [true[entry] for entry in sampled])


def test_removing_a_person_scores_few_pairs(monkeypatch):
    gallery = enrolled(Model.fit(crowd(6, seed=1), "mean-cosine"), crowd(100))
    match, pairs = Pipeline.match, []

    def counting(self, probes, templates):
        pairs.append(len(probes) * len(templates))
        return match(self, probes, templates)

    monkeypatch.setattr(Pipeline, "match", counting)
    gallery.remove("p0-7")
    assert 4 * 396 <= sum(pairs) < 400**2 / 10


def test_a_model_with_landmarks_is_stored_and_listed(herml, tmp_path):
    clips = crowd(20)
    with pytest.warns(HermlWarning, match="approximate"):
        gallery = enrolled(Model.fit(clips, "herml:landmarks=20"), clips)
    gallery.save(tmp_path / "g")
    probes = [sets[0] for sets in crowd(5, seed=1).values()]
    assert Gallery.load(tmp_path / "g").identify(probes) == gallery.identify(probes)
    listed = herml("gallery", "list", "g").out
    assert all(person in listed for person in clips)
