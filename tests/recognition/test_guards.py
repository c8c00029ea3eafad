"""A gallery cannot be spoilt by accident, and one face in view has one name."""

import copy
import json
import re

import numpy as np
import pytest
from PIL import Image, ImageFilter

import squares
from herml_protocols import Gallery, HermlError, HermlWarning, Model
from portraits import real_network
from squares import film, picture
from synthetic import real_data, write_tree
from videos import write_video

ANN, BO, CY = "Ann_Veneman", "Bob_Graham", "Abel_Pacheco"


def lfw(person, number=0):
    return Image.open(sorted(real_data(f"lfw-photos/{person}").iterdir())[number]).convert("RGB")


def saved(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)
    return path


@pytest.fixture(scope="module")
def enrolled_once():
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("HERML_WEIGHTS", str(real_data("models")))
        gallery = Gallery(encoder=real_network())
        gallery.enroll({"ann": [lfw(ANN)], "bo": [lfw(BO)], "cy": [lfw(CY)]})
    return gallery


@pytest.fixture
def three(enrolled_once, monkeypatch, tmp_path):
    """Ann, Bo and Cy, also saved as `g`."""
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    enrolled_once.save(tmp_path / "g")
    return copy.copy(enrolled_once)


@pytest.mark.parametrize(
    ("person", "name", "reason"),
    [
        (ANN, "bo", "it looks like ann, at .* with ann/0"),
        (ANN, "Ann", "it looks like ann"),
        ("Bernard_Law", "bo", "no more like bo than strangers are"),
    ],
)
def test_a_misfiled_photo_is_left_out_unless_forced(person, name, reason, three, herml, tmp_path):
    saved(lfw(person, 1), tmp_path / f"more/{name}/wrong.png")
    saved(lfw(CY, 1), tmp_path / "more/cy/right.png")
    done = herml("enroll", "more", "--gallery", "g")
    assert (done.status, f"{name}/wrong is left out" in done.err) == (1, True)
    assert re.search(reason, done.err)
    assert Gallery.load(tmp_path / "g").people == {"ann": 1, "bo": 1, "cy": 2}
    assert herml("enroll", "more", "--gallery", "g", "--force").status == 0
    assert "wrong" in json.loads(herml("gallery", "list", "g", name, "--json").out)
    assert herml("gallery", "remove", "g", name, "--clip", "wrong").status == 0
    assert Gallery.load(tmp_path / "g").people == {"ann": 1, "bo": 1, "cy": 2}


def test_a_soft_photo_is_still_judged(three):
    with pytest.warns(HermlWarning, match="no more like bo"):
        assert three.enroll(lfw("Bill_Maher"), "bo") == {}


def test_a_face_too_poor_to_judge_is_enrolled_with_a_notice(three, caplog):
    blurred = lfw("Bernard_Law").filter(ImageFilter.GaussianBlur(5))
    with caplog.at_level("INFO", "herml"):
        assert three.enroll({"bo": [blurred]}) == {"bo": 1}
    assert "too small or blurred to judge, and are enrolled: bo/0" in caplog.text


@pytest.mark.parametrize("as_strangers", [False, True])
def test_one_person_under_two_names_leaves_the_threshold_alone(as_strangers, three, caplog):
    before = three.threshold()
    if as_strangers:
        three.enroll(strangers={"a": [lfw(ANN, 1)], "b": [lfw(ANN, 2)]})
    else:
        three.enroll(lfw(ANN, 1), "a", force=True)
    with caplog.at_level("INFO", "herml"):
        assert three.threshold() == pytest.approx(before, abs=0.05)
    assert re.search("seem to be one person.*(a and ann|ann and a)", caplog.text)


def test_a_rebuild_keeps_the_face_network(three, herml, tmp_path):
    saved(lfw(ANN), tmp_path / "new/ann.png")
    assert herml("enroll", "new", "--gallery", "g", "--replace-model", "--force").status == 0
    assert (
        "1 person; method quality-pool:power=1, encoder onnx" in herml("gallery", "list", "g").out
    )


def test_blanks_around_a_name_do_not_make_another_person(known):
    with pytest.raises(HermlError, match="red is enrolled already"):
        known.rename("green", "red ")
    assert known.enroll(Image.fromarray(picture(None, "red")), " red ") == {"red": 1}


def test_an_enroll_that_cannot_work_says_why_and_creates_no_gallery(herml, tmp_path):
    saved(picture("red", "blue"), tmp_path / "pair.png")
    flags = "--name", "x", "--gallery", "g", *squares.FLAGS
    refused, done = (
        herml("enroll", "pair.png", "pair.png", *flags),
        herml("enroll", "pair.png", *flags),
    )
    assert (refused.status, "takes one DATA" in refused.err) == (2, True)
    assert (done.status, "g was not created" in done.out) == (1, True)
    assert not (tmp_path / "g").exists()


def test_a_folder_gives_a_row_for_each_person(three, tmp_path):
    shown = [(ANN, 1), (BO, 1), ("Bernard_Law", 0), (ANN, 2), (CY, 1), ("Bernard_Law", 1)]
    for number, photo in enumerate(shown):
        saved(lfw(*photo), tmp_path / f"album/{number}.jpg")
    rows = three.identify(tmp_path / "album")
    assert [(row["subject"], len(row["boxes"])) for row in rows] == [
        *zip(("ann", "bo", None, "cy"), (2, 1, 2, 1), strict=True)
    ]
    with pytest.warns(HermlWarning, match="shows several people"):
        assert three.enroll(tmp_path / "album", "di") == {}


@pytest.mark.filterwarnings("ignore:.*2 face tracks")
def test_a_video_that_cuts_between_two_people_is_not_enrolled_by_a_guess(three, tmp_path):
    def cut(name, *photos):
        frames = [np.asarray(lfw(*photo)) for photo in photos for _ in range(12)]
        return write_video(tmp_path / name, frames)

    with pytest.warns(HermlWarning, match="shows several people"):
        assert three.enroll(cut("two.mkv", ("Bernard_Law", 0), ("Akhmed_Zakayev", 0)), "di") == {}
    assert three.enroll(cut("one.mkv", ("Bernard_Law", 0), ("Bernard_Law", 1)), "di") == {"di": 1}


def test_one_persons_pictures_give_one_row_whatever_their_quality(three):
    blurred = lfw(ANN, 2).filter(ImageFilter.GaussianBlur(5))
    (row,) = three.identify([[lfw(ANN, 1), blurred, lfw(ANN, 2)]])
    assert (row["subject"], len(row["boxes"])) == ("ann", 3)


@pytest.mark.parametrize("kind", ["photo", "frames", "video"])
def test_two_equal_faces_are_not_enrolled_or_trained_on_by_a_guess(
    kind, known, of_squares, tmp_path
):
    pair = picture("blue", "yellow")
    clip = {
        "photo": lambda: saved(pair, tmp_path / "pair.png"),
        "frames": lambda: max(saved(pair, tmp_path / f"pair/{n}.png") for n in "12").parent,
        "video": lambda: write_video(tmp_path / "pair.mkv", [pair] * 15),
    }[kind]()
    with pytest.warns(HermlWarning) as caught:
        assert known.enroll(clip, "blue") == {}
    assert any("about equally prominent" in str(each.message) for each in caught)
    with pytest.warns(HermlWarning):
        assert known.enroll(clip, "blue", force=True) == {"blue": 1}
    data = {"blue": [clip], **{p: [tmp_path / f"photos/{p}.png"] for p in ("red", "green")}}
    with pytest.warns(HermlWarning):
        model = Model.fit(data, "mean-cosine", **of_squares)
    assert model.summary["people"] == 2


@pytest.mark.parametrize("flag", ["--json", "--jsonl"])
@pytest.mark.parametrize("clip", ["pair.png", "pair.mkv"])
def test_a_look_alike_beside_someone_does_not_get_their_name(clip, flag, identify, tmp_path):
    pair = picture("red", "red")
    pair[:, :160, 1] = pair[:, :160, 1] * 1.3  # the left one is a little orange
    saved(pair, tmp_path / "pair.png")
    write_video(tmp_path / "pair.mkv", [pair] * 40)
    out = identify(clip, flag, "--threshold", 0.9).out
    rows = json.loads(out) if flag == "--json" else map(json.loads, out.splitlines())
    final = sorted(
        (r["boxes"][0][1], r["subject"], r["score"] > 0.9) for r in rows if "provisional" not in r
    )
    assert final == [(40, None, True), (200, "red", True)]


def test_someone_who_moves_to_another_place_keeps_their_name(known):
    rows = known.watch(film((0.8, "red"), (0.8, None, "red"), (0.8, "red")))
    assert [row["subject"] for row in rows] == ["red"] * 3


def test_files_beside_folders_are_enrolled_and_bins_are_not(herml, tmp_path):
    bins = {f"{name}/1.png": "blue" for name in ("#recycle", "@Recycle", "#snapshot", "lost+found")}
    for path, person in {"red.png": "red", "green/1.png": "green", **bins}.items():
        saved(picture(person), tmp_path / "share" / path)
    (tmp_path / "share/notes.txt").write_text("mine")
    assert herml("enroll", "share", "--gallery", "g", *squares.FLAGS).status == 0
    assert json.loads(herml("gallery", "list", "g", "--json").out) == {"red": 1, "green": 1}
    (tmp_path / "share/cyan.cr2").write_text("a raw photo")
    done = herml("enroll", "share", "--gallery", "g", *squares.FLAGS)
    assert (done.status, "cyan.cr2" in done.err) == (1, True)


def test_clips_of_one_name_can_be_told_apart_and_removed(clips):
    gallery = Gallery()
    for frames in clips["p0"][:2]:
        gallery.enroll(frames, "ann")
    assert gallery.clips("ann") == ["0", "0~2"]
    gallery.remove("ann", clip="0")
    assert gallery.identify(clips["p0"][1], threshold=0)[0]["score"] == pytest.approx(1)
    with pytest.raises(HermlError, match="has no clip '0', but has 0~2"):
        gallery.remove("ann", clip="0")


def test_a_rebuild_keeps_the_strangers_or_is_refused(clips, tmp_path):
    people, others = {"p0": clips["p0"]}, {"p1": clips["p1"]}
    with Gallery.editing(tmp_path / "g", create=True) as gallery:
        gallery.enroll(people, strangers=others)
    with (
        pytest.raises(HermlError, match="would lose its --strangers"),
        Gallery.editing(tmp_path / "g", create=True, replace_model=True) as gallery,
    ):
        gallery.enroll(people)


@pytest.mark.parametrize("is_enrolled", [True, False])
def test_a_removed_person_leaves_the_model_too_and_does_not_return(is_enrolled, clips, tmp_path):
    model, path = (
        Model.fit({**clips, "witness": [frames + 2 for frames in clips["p0"]]}),
        tmp_path / "g",
    )
    with Gallery.editing(path, model) as gallery:
        gallery.enroll({"p1": clips["p1"], **({"witness": clips["p2"]} if is_enrolled else {})})
    assert b"witness" in path.read_bytes()
    with Gallery.editing(path) as gallery:
        gallery.remove("witness")
    with Gallery.editing(path, model) as gallery:
        gallery.enroll({"p3": clips["p3"]})
    assert b"witness" not in path.read_bytes()


def test_fit_takes_the_face_network_for_photos_and_pixels_for_small_crops(herml, known, tmp_path):
    write_tree(tmp_path / "crops")
    assert "Pixels suit" in herml("fit", "crops", "--out", "m", "--method", "mean-cosine").out
    saved(picture("red"), tmp_path / "crops/ann/photo.png")
    assert "face_recognition_sface" in herml("fit", "crops", "--out", "m").err


def test_verify_does_not_guess_which_of_two_faces_is_meant(of_squares):
    shades = {p: [picture(p), picture(p) // 2] for p in ("red", "green")}
    model = Model.fit(shades, "mean-cosine", **of_squares)
    assert model.verify(picture("red"), picture(None, "red"))["score"] == pytest.approx(1)
    with pytest.raises(HermlError, match="equally prominent"):
        model.verify(picture("red", "green"), picture("red"))
