"""`fit` on photos alone, which learns from degraded copies of them."""

import numpy as np
import pytest
from PIL import Image
from scipy.fft import dctn

from harness import plugin
from herml_protocols import Gallery, HermlError, HermlWarning, Model
from herml_protocols.hookspecs import Encoder, Part

SIDE, PEOPLE = 32, 16


class Waves(Encoder):
    """Coarse structure, and a value that rises with blur, as a face network's vectors drift."""

    size, colour = (SIDE, SIDE), False

    def encode(self, frames, ctx):
        waves = dctn(frames - 128.0, axes=(1, 2), norm="ortho")[:, 1:8, 1:8].reshape(-1, 49)
        return np.column_stack([waves, 25 * (35 - frames.std(axis=(1, 2)))])


WAVES = {
    "plugins": [plugin(encoders=[Part("waves", Waves, "Coarse structure and blur")])],
    "encoder": "waves",
    "detector": "none",
}


def shot(person, number=0):
    face = np.random.default_rng(person).normal(128, 35, (SIDE, SIDE))
    return np.random.default_rng([person, number, 1]).normal(face, 6).clip(0, 255).astype(np.uint8)


def photo(person, number=0):
    return Image.fromarray(shot(person, number))


def photos(count=PEOPLE):
    return {f"p{person:02}": [photo(person)] for person in range(count)}


def distant(person):
    return photo(person, 1).resize((14, 14), Image.Resampling.BOX)


def enrolled(data, model=None):
    gallery = Gallery(model) if model else Gallery(**WAVES)
    gallery.enroll(data)
    return gallery


def names(gallery, probes):
    return [row["subject"] for row in gallery.identify(probes)]


@pytest.fixture(scope="module")
def fitted():
    return Model.fit(photos(), **WAVES)


def test_distant_faces_are_named_that_a_plain_gallery_misses(fitted):
    gallery, everyone = enrolled(photos(), fitted), list(photos())
    probes = list(map(distant, range(PEOPLE)))
    assert np.sum(np.equal(names(gallery, probes), everyone)) >= 12
    assert np.sum(np.equal(names(enrolled(photos()), probes), everyone)) <= 6
    assert names(gallery, [photo(person, 1) for person in range(PEOPLE)]) == everyone
    strangers = [view(person) for person in range(100, 200) for view in (photo, distant)]
    assert names(gallery, strangers).count(None) >= 194


def test_copies_are_no_evidence_of_accuracy_or_equal_error(fitted):
    counts = {"people": PEOPLE, "clips": PEOPLE, "accuracy": None, "among": None}
    assert fitted.summary == {"method": "herml", "encoder": "waves", **counts}
    with pytest.raises(HermlError, match="no equal-error threshold"):
        fitted.verify(photo(0), photo(0, 1))
    assert fitted.verify(photo(0), photo(0, 1), far=0.01)["same"]


@pytest.mark.parametrize(("seen_twice", "accuracy"), [(5, None), (6, 1.0)])
def test_accuracy_takes_second_photos_of_six_people(seen_twice, accuracy):
    data = photos() | {f"p{n:02}": [photo(n), photo(n, 1)] for n in range(seen_twice)}
    assert Model.fit(data, "mean-lda", **WAVES).summary["accuracy"] == accuracy


def test_a_folder_of_files_and_folders_gives_the_model_that_a_dict_does(fitted, tmp_path):
    for number, (person, (picture,)) in enumerate(photos().items()):
        path = tmp_path / (f"{person}/1.png" if number < 5 else f"{person}.png")
        path.parent.mkdir(exist_ok=True)
        picture.save(path)
    probes = list(map(distant, range(3)))
    scores = Model.fit(tmp_path, jobs=3, **WAVES).similarity(probes, probes)
    np.testing.assert_array_equal(scores, fitted.similarity(probes, probes))


def test_the_seed_draws_the_copies():
    first, second = (Model.fit(photos(), "mean-lda", seed=seed, **WAVES) for seed in (0, 1))
    assert first.similarity(photo(0), photo(1)) != second.similarity(photo(0), photo(1))


def test_one_clip_among_the_photos_changes_little(fitted):
    data = photos() | {"p00": [np.array([shot(0, number) for number in range(12)])]}
    model = Model.fit(data, **WAVES)
    assert (model.summary["method"], model.summary["accuracy"]) == ("herml", None)
    assert names(enrolled(data, model), [photo(n, 1) for n in range(PEOPLE)]) == list(data)
    with_clip, without = (enrolled(each, fitted).threshold() for each in (data, photos()))
    assert with_clip == pytest.approx(without, abs=0.05)


@pytest.mark.parametrize("count", [2, 14])
def test_a_few_people_keep_the_cosine(count):
    data = photos(count) | {"p00": [photo(0), photo(0, 2)]}
    with pytest.warns(HermlWarning, match="needs 15 people to learn from photos.*mean-cosine"):
        model = Model.fit(data, **WAVES)
    assert names(enrolled(data, model), [photo(1, 1), photo(100)]) == ["p01", None]


def test_features_and_pixels_have_nothing_to_learn_from():
    features = {person: np.array(own[0])[:1] / 255 for person, own in photos().items()}
    for data in (features, photos()):
        with pytest.warns(HermlWarning, match="not as features or pixels. Using mean-cosine"):
            assert Model.fit(data).summary["method"] == "mean-cosine"
