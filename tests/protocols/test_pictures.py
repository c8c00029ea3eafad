"""Still pictures: one result however they arrive, and whether they are cropped already."""

import logging
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from herml_protocols import Gallery, HermlError, HermlWarning, Model, load_sets
from portraits import face_box, portraits, write_sets
from synthetic import write_tree
from videos import pattern_frames

pytestmark = pytest.mark.filterwarnings("ignore:Accuracy and thresholds|Held-out accuracy")


@pytest.fixture(scope="module")
def patterns():
    clips = {str(person): [pattern_frames(person, take) for take in (0, 1)] for person in (1, 2, 3)}
    return Model.fit(clips, "mean-cosine"), clips


@pytest.mark.parametrize("kind", ["pattern", "portrait", "large portrait"])
def test_a_photo_scores_alike_as_a_file_an_array_or_an_image(kind, patterns, tmp_path):
    model, clips = patterns
    photo = Image.fromarray(clips["1"][0][0]) if kind == "pattern" else portraits()[0]
    photo = photo.resize((400, 400)) if kind == "large portrait" else photo
    photo.save(file := tmp_path / "photo.png")
    np.save(tmp_path / "photo.npy", array := np.asarray(photo))
    forms = [file, array, array[None], photo, [photo], [file], tmp_path / "photo.npy"]
    forms += [np.asarray(photo.convert("RGBA")), array.astype(float)]
    scores = model.similarity(forms, clips["2"])
    assert_allclose(scores, np.tile(scores[0], (len(forms), 1)), atol=1e-12)

    gallery = Gallery(model)
    assert gallery.enroll(photo, "ann") == {"ann": 1}
    gallery.enroll(clips["3"][0], "bo")
    for form in (photo, array):
        (row,) = gallery.identify(form)
        assert (row["subject"], row["score"]) == ("ann", pytest.approx(1))


def test_a_grey_photo_is_a_photo_to_a_model_of_images(patterns):
    model, clips = patterns
    grey = Image.fromarray(clips["1"][0][0]).convert("L")
    assert model.verify(np.asarray(grey), grey)["score"] == pytest.approx(1)


def test_frames_of_unequal_size_are_one_clip(patterns, tmp_path):
    model, clips = patterns
    frames = [clips["1"][0][0], clips["1"][0][1][:40]]
    folder = write_sets(tmp_path, [list(map(Image.fromarray, frames))]) / "p0" / "set"
    assert model.verify(frames, folder)["score"] == pytest.approx(1)


def test_loose_portraits_are_cut_out_and_crops_are_not_and_both_are_said(tmp_path, caplog):
    caplog.set_level(logging.INFO, "herml")
    loose = portraits()[:3]
    crops = [photo.crop(face_box(photo)).resize((128, 128)) for photo in loose]
    data = write_sets(tmp_path, [loose, crops])
    found = load_sets(data).sets
    assert "1 clip(s) do not look cropped, so their faces are cut out: p0/set." in caplog.text
    assert "1 clip(s) look cropped already, and are taken whole: p1/set." in caplog.text
    assert_array_equal(found[1], load_sets(data, detector="none").sets[1])
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(*found, strict=True)) > 0.9


def test_the_first_picture_does_not_decide_for_the_clip(tmp_path):
    small, large = (pattern_frames(1, count=4, side=side) for side in (48, 300))
    data = write_sets(tmp_path, [list(map(Image.fromarray, [large[0], *small]))])
    assert_array_equal(load_sets(data).sets, load_sets(data, detector="none").sets)


def test_a_faceless_picture_among_loose_ones_is_named(tmp_path):
    data = write_sets(tmp_path, [portraits()[:1], [Image.new("RGB", (250, 250), "grey")]])
    with pytest.warns(HermlWarning, match="show no face, and are taken whole, as crops: p1/set"):
        load_sets(data)


def test_crops_are_read_without_opencv_and_the_missing_check_is_said(tmp_path, monkeypatch):
    data = write_sets(tmp_path, [list(map(Image.fromarray, pattern_frames(1, side=96)))])
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.warns(HermlWarning, match="taken as cropped, without a check"):
        assert len(load_sets(data).sets[0]) == 12


def test_pictures_of_a_set_that_show_no_face_are_counted(tmp_path):
    photos = [*portraits()[:3], Image.new("RGB", (250, 250), "grey")]
    with pytest.warns(HermlWarning, match=r"p0/set: 1 image\(s\) show no face"):
        assert len(load_sets(write_sets(tmp_path, [photos])).sets[0]) == 3


@pytest.mark.parametrize("detector", ["none", "auto"])
def test_a_limit_on_frames_holds_for_crops_and_vectors(detector, npz, tmp_path):
    for data in (npz, write_tree(tmp_path / "tree", sets=1, frames=5)):
        whole = load_sets(data).sets
        limited = load_sets(data, detector=f"{detector}:max_frames=2").sets
        assert_array_equal(limited, [frames[[0, -1]] for frames in whole])


def test_crops_have_no_limit_by_default(tmp_path):
    data = write_tree(tmp_path, people=["ann"], sets=1, frames=120)
    assert len(load_sets(data).sets[0]) == 120


@pytest.mark.parametrize(
    ("detector", "message"),
    [("none:fps=2", "no video, so --detector's fps"), ("haar", "nothing to search.*haar")],
)
def test_a_detector_option_that_can_do_nothing_is_named(detector, message, npz):
    with pytest.warns(HermlWarning, match=message):
        load_sets(npz, detector=detector)


def test_no_face_names_the_options_that_help(tmp_path):
    data = write_sets(tmp_path, [[Image.new("RGB", (400, 300), "grey")]])
    with pytest.raises(HermlError, match=r"No face was found.*smallest=.*--detector none"):
        load_sets(data)
