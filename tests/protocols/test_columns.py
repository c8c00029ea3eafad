"""A set's frame columns, from where they arise to the set modeler; and detectors as plugins."""

from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from herml_protocols import Gallery, HermlError, ImageSet, Model, Pipeline, load_sets, run
from herml_protocols.hookspecs import (
    Detector,
    Face,
    Method,
    Part,
    SetModeler,
    SetModels,
    Sets,
    hookimpl,
)
from portraits import write_sets
from synthetic import measure
from videos import pattern_frames, write_video

pytestmark = pytest.mark.filterwarnings("ignore:Accuracy and thresholds|Each person has one clip")


class BestFrame(SetModeler):
    seen: ClassVar = []

    def model(self, sets, ctx):
        sets = Sets(sets)
        self.seen += [sets.columns(i) for i in range(len(sets))]
        best = [sets[i][sets.columns(i)["quality"].argmax()] for i in range(len(sets))]
        return SetModels({"mean": np.array(best)})


class Middle(Detector):
    def find(self, image):
        return [Face(8, 8, 32, 32, confidence=image.mean() / 255)]


class Plugin:
    @hookimpl
    def herml_set_modelers(self):
        return [Part("best", BestFrame)]

    @hookimpl
    def herml_detectors(self):
        return [Part("middle", Middle)]

    @hookimpl
    def herml_methods(self):
        return [Method("best", "The best frame", modeler="best", matcher="cosine")]


@pytest.fixture
def sets():
    """Four sets of each of six people, in which only the best frame shows the person."""
    random, made = np.random.default_rng(0), []
    for look in np.repeat(random.normal(size=(6, 16)), 4, axis=0):
        frames, quality = random.normal(0, 30, (8, 16)), random.random(8)
        frames[quality.argmax()] = random.normal(look, 0.01)
        made.append(ImageSet(frames, quality=quality, media=list("aaaabbbb"), time=range(8)))
    return made


@pytest.mark.parametrize("normalize", [False, True])
def test_columns_from_python_reach_the_modeler(sets, normalize):
    pipeline = Pipeline.of("best", plugins=[Plugin()], normalize=normalize)
    assert pipeline.score(sets[::4], sets[1::4]).diagonal().min() > 0.99
    assert BestFrame.seen[-1]["media"].tolist() == list("aaaabbbb")


def test_a_stored_gallery_reads_columns_and_cut_clips_keep_theirs(sets, tmp_path):
    clips = {f"p{person}": [sets[4 * person]] for person in range(6)}
    with pytest.warns(match="accuracy is poor|Each person has one clip"):
        gallery = Gallery(Model.fit(clips, "best", plugins=[Plugin()]))
    assert BestFrame.seen[-1]["time"].tolist() == [4, 5, 6, 7]
    gallery.enroll(clips)
    gallery.save(tmp_path / "g")
    rows = Gallery.load(tmp_path / "g", plugins=[Plugin()]).identify(sets[1::4])
    assert [row["subject"] for row in rows] == list(clips)


def test_columns_of_an_npz_reach_the_modeler_and_the_caches_key(sets, tmp_path):
    def rank1(quality):
        rows = np.repeat(np.arange(24), 8)
        np.savez(
            tmp_path / "d.npz",
            features=np.vstack(sets),
            subject=rows // 4,
            set_id=rows,
            quality=quality,
        )
        results = run(
            "identification",
            tmp_path / "d.npz",
            "best",
            plugins=[Plugin()],
            cache=tmp_path / "cache",
        )
        return measure(results, "rank1")["mean"]

    quality = np.concatenate([each.columns["quality"] for each in sets])
    assert (rank1(quality), rank1(-quality) < 0.5) == (1, True)
    thinned = load_sets(tmp_path / "d.npz", detector="none:max_frames=2")
    assert_array_equal(thinned.columns[0]["quality"], -quality[[0, 7]])


def test_a_plugins_detector_gives_quality_and_time_through_the_cache(tmp_path, monkeypatch):
    for person, take in np.ndindex(2, 2):
        write_video(tmp_path / f"d/{person}/{take}.mp4", pattern_frames(person, take, count=50))
    options = {"plugins": [Plugin()], "detector": "middle:fps=0,max_frames=3", "folds": 1}

    def columns(equalize):
        run(
            "identification",
            tmp_path / "d",
            "best",
            cache=tmp_path / "c",
            equalize=equalize,
            **options,
        )
        return BestFrame.seen[-1]

    fresh = columns(True)
    assert_allclose(fresh["time"], [0, 1, 2], atol=0.4)
    assert_allclose(fresh["quality"], pattern_frames(1, 1).mean() / 255, atol=0.02)
    monkeypatch.setattr(Middle, "find", None)
    cached = columns(False)
    assert cached is not fresh
    np.testing.assert_equal(cached, fresh)


def test_a_plugins_detector_cuts_photos(tmp_path):
    frames = pattern_frames(1, count=3)
    whole, cut = (
        write_sets(tmp_path / name, [list(map(Image.fromarray, each))])
        for name, each in (("whole", frames), ("cut", frames[:, 8:40, 8:40]))
    )
    found = load_sets(whole, detector="middle", plugins=[Plugin()])
    assert_array_equal(found.sets, load_sets(cut).sets)
    assert_allclose(found.columns[0]["quality"], frames.mean(axis=(1, 2, 3)) / 255)


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"time": [0, 1]}, "one value a frame"), ({"quality": [1, np.nan, 1]}, "finite numbers")],
)
def test_a_bad_column_is_explained(columns, message):
    with pytest.raises(HermlError, match=message):
        ImageSet(np.ones((3, 4)), **columns)
