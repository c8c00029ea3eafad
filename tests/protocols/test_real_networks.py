"""The genuine YuNet, MobileFaceNet and dlib, on real faces."""

from fractions import Fraction
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from herml_protocols import Gallery, HermlWarning, Model, load_sets, run
from herml_protocols._media.faces import centre, crop_face
from networks import write_flattener, write_sface
from portraits import built, face_box, portraits, real_network, scene_with, write_sets
from synthetic import measure, real_data
from videos import signers, write_video

pytestmark = pytest.mark.filterwarnings(
    "ignore:Accuracy and thresholds|Held-out accuracy|.*several faces|Each person has one clip"
)


@pytest.fixture(autouse=True)
def real_weights(monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))


def aligned(photo):
    image = np.asarray(photo)
    faces = built("detector", "yunet").find(image)
    return crop_face(photo, max(faces, key=lambda face: face.area)).resize(
        (112, 112), Image.BILINEAR
    )


def cosines(first, second):
    first, second = (np.vstack(each) for each in (first, second))
    return (
        np.sum(first * second, 1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    )


@pytest.mark.filterwarnings("ignore:.*lie directly in|Some sets occur")
def test_a_network_verifies_lfws_first_fold_with_no_detector_named():
    splits = real_data("splits/lfw-fold1.csv")
    data = real_data("lfw-photos")
    results = run("verification", data, "mean-cosine", splits=splits, encoder=real_network())
    assert measure(results, "accuracy")["mean"] >= 0.985
    assert results["methods"]["mean-cosine"]["detector"]["options"]["finder"] == "yunet"


@pytest.mark.parametrize("detector", ["haar", "yunet"])
@pytest.mark.parametrize(("side", "size"), [(560, (640, 640)), (42, (1920, 1080))])
def test_close_ups_and_small_faces_are_found(detector, side, size):
    finder, middle, found = built("detector", detector), complex(*size) / 2, 0
    for photo in portraits()[:8]:
        faces = finder.find(scene_with(photo, side, size))
        found += any(abs(centre(f) - middle) < side / 3 < f.width / 1.5 for f in faces)
    assert found >= 7


def test_aligned_crops_pass_unchanged_and_other_crops_are_aligned(tmp_path):
    photos = portraits()[:5]
    boxes = [photo.crop(face_box(photo)).resize((128, 128)) for photo in photos]
    data = write_sets(tmp_path, [list(map(aligned, photos)), boxes])
    judged, whole = (
        load_sets(data, encoder=real_network(), detector=d).sets for d in ("auto", "none")
    )
    assert_allclose(judged[0], whole[0])
    assert cosines(judged[1], whole[0]).mean() > cosines(whole[1], whole[0]).mean() + 0.05


def test_sface_and_a_narrow_network_get_the_warp_of_the_whole_frame(tmp_path):
    photo, weights = portraits()[0], tmp_path / "weights"
    data = write_sets(tmp_path / "data", [[photo], [aligned(photo)]])
    weights.mkdir()
    from_photo, from_crop = load_sets(
        data, encoder=f"sface:weights={write_sface(weights).parent}"
    ).sets
    assert_allclose(from_photo, from_crop, atol=1e-6)

    narrow = write_flattener(tmp_path / "NET.ONNX", [1, 112, 96, 3])
    levels = load_sets(data, encoder=f"{narrow}:mean=0,std=1").sets[0].reshape(112, 96, 3)
    assert np.abs(levels - np.asarray(aligned(photo))[:, 8:104]).mean() < 2


def test_a_person_in_a_video_of_one_frame_every_three_seconds_is_reported(two_people, tmp_path):
    bo = portraits()[1]
    empty, scene = np.full((240, 320, 3), 128, np.uint8), scene_with(bo, 80, (320, 240))
    frames = [empty] * 10 + [scene] * 7 + [empty] * 10
    (row,) = two_people.identify(write_video(tmp_path / "c.mp4", frames, rate=Fraction(1, 3)))
    assert (row["subject"], row["start"], row["end"]) == ("bo", 30, 48)


@pytest.mark.parametrize("detector", ["haar", "yunet"])
@pytest.mark.parametrize("is_wide", [True, False])
def test_each_face_of_a_panorama_is_found_once_wherever_it_lies(detector, is_wide):
    """Small faces and close-ups, at the ends and on the seams of the search."""
    short, places = 400, {200: 40, 1000: 40, 1600: 300, 2400: 40, 3000: 300, 4100: 40}
    turned = (lambda *pair: pair) if is_wide else (lambda *pair: pair[::-1])
    panorama, photo = Image.new("RGB", turned(4300, short), "grey"), portraits()[1]
    for place, side in places.items():
        panorama.paste(Image.fromarray(scene_with(photo, side, (400, 400))), turned(place - 200, 0))
    flags = {"encoder": real_network(), "detector": detector}
    (gallery := Gallery(**flags)).enroll({"bo": [photo]})
    rows = gallery.identify(panorama, threshold=0.3)
    boxes = [row["boxes"][0][1:] for row in rows if row["score"] >= 0.3]
    middles = sorted(turned(left + w / 2, top + h / 2)[0] for left, top, w, h in boxes)
    assert_allclose(middles, list(places), atol=30)


@pytest.mark.filterwarnings("ignore:.*No face|.*no face")
@pytest.mark.parametrize("size", [(640, 20), (640, 32), (20, 640)])
def test_yunet_sees_no_face_in_a_thin_blank_strip(two_people, size):
    assert (
        two_people.identify([portraits()[0], Image.new("RGB", size, "grey")], threshold=-1)[1:]
        == []
    )


def test_dlibs_network_finds_its_weights_and_names_the_real_clips():
    pytest.importorskip("dlib")
    find_spec("face_recognition_models") or pytest.skip("dlib's weights are not installed")
    known = {person: clips[:2] for person, clips in signers().items()}
    model = Model.fit(known, "mean-cosine", encoder="dlib", detector="auto:fps=1,max_frames=1")
    gallery = Gallery(model)
    gallery.enroll(known)
    probes = {str(clips[-1]): person for person, clips in signers().items() if len(clips) > 2}
    assert {row["clip"]: row["subject"] for row in gallery.identify(probes)} == probes


@pytest.fixture
def two_people(tmp_path):
    clips = dict(zip(("ann", "bo"), portraits(), strict=False))
    gallery = Gallery(Model.fit(clips, "mean-cosine", encoder=real_network()))
    gallery.enroll(clips)
    return gallery


def test_a_grey_photo_as_wide_as_the_embedding_is_still_a_photo(two_people, tmp_path):
    grey = portraits()[1].convert("L").resize((128, 128))
    np.save(tmp_path / "grey.npy", grey)
    rows = two_people.identify([grey, np.asarray(grey), tmp_path / "grey.npy"])
    assert [(row["subject"], row["score"]) for row in rows] == [("bo", rows[0]["score"])] * 3


@pytest.mark.parametrize("side", [32, 200])
def test_a_network_neither_enrols_nor_names_a_picture_with_no_face(two_people, side):
    blank = Image.new("RGB", (side, side), "grey")
    crop = portraits()[2].crop(face_box(portraits()[2])).resize((side, side))
    with pytest.warns(HermlWarning, match="No face was found"):
        assert two_people.enroll({"nobody": [blank], "cy": [crop]}) == {"cy": 1}
    with pytest.warns(HermlWarning, match="No face was found"):
        assert [row["subject"] for row in two_people.identify([blank, crop])] == ["cy"]


def test_three_frames_of_a_slow_video_are_reported_and_a_glimpse_is_named(two_people, tmp_path):
    empty, scene = np.full((240, 320, 3), 128, np.uint8), scene_with(portraits()[1], 80, (320, 240))
    frames = [empty] * 6 + [scene] * 3 + [empty] * 6
    (row,) = two_people.identify(write_video(tmp_path / "slow.mp4", frames, rate=1))
    assert (row["subject"], row["start"], row["end"]) == ("bo", 6, 8)
    with pytest.warns(HermlWarning, match="too briefly to be followed|No face was found") as said:
        assert not two_people.identify(write_video(tmp_path / "fast.mp4", frames, rate=10))
    assert "too briefly" in str(said[0].message)
