"""Models and galleries too large to compare every set with every other."""

import numpy as np
import pytest

from herml_protocols import Gallery, HermlWarning, Model
from herml_protocols._scoring import held_out
from synthetic import people_sets

pytestmark = pytest.mark.filterwarnings("ignore:Held-out accuracy is poor")


def crowd(people, seed=0):
    sets, _ = people_sets(people, frames=(4, 4), dimension=8, noise=0.5, seed=seed)
    return {f"p{seed}-{k}": sets[4 * k : 4 * k + 4] for k in range(people)}


def enrolled(model, clips):
    gallery = Gallery(model)
    gallery.enroll(clips)
    return gallery


def test_thresholds_from_a_sample_of_the_training_sets_hold_for_strangers(monkeypatch):
    monkeypatch.setattr(held_out, "MOST_COMPARED", 300)
    monkeypatch.setattr(held_out, "SAMPLED", 300)
    model = Model.fit(crowd(200), "mean-lda")
    firsts = [clips[0] for clips in crowd(300, seed=1).values()]
    scores = model.similarity(firsts, firsts)[np.triu_indices(300, 1)]
    threshold = model.verify(*firsts[:2], far=0.05)["threshold"]
    assert np.mean(scores >= threshold) == pytest.approx(0.05, abs=0.015)


def test_a_model_with_landmarks_is_stored_and_listed(herml, tmp_path):
    clips = crowd(20)
    with pytest.warns(HermlWarning, match="approximate"):
        gallery = enrolled(Model.fit(clips, "herml:landmarks=20"), clips)
    gallery.save(tmp_path / "g")
    probes = [sets[0] for sets in crowd(5, seed=1).values()]
    assert Gallery.load(tmp_path / "g").identify(probes) == gallery.identify(probes)
    listed = herml("gallery", "list", "g").out
    assert all(person in listed for person in clips)
