"""Unlabelled clips, sorted by person."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from herml_protocols import Gallery, HermlError, HermlWarning, group
from herml_protocols._recognition import grouping
from portraits import real_network
from show import wlasl
from squares import film, picture
from synthetic import real_data
from videos import write_video


@pytest.fixture
def unsorted(tmp_path):
    write_video(tmp_path / "clips/a.mkv", film((0.6, "red", "blue"), (0.6, "blue", "green")))
    write_video(tmp_path / "clips/deep/er/a.mkv", film((0.6, "blue")))
    Image.fromarray(picture("green")).save(tmp_path / "clips/photo.PNG")
    return tmp_path / "clips"


@pytest.mark.filterwarnings("ignore:.*exact copies")
def test_the_tree_can_be_renamed_merged_and_enrolled(unsorted, of_squares, tmp_path):
    rows = group(unsorted, out := tmp_path / "out", **of_squares)
    assert [(r["track"], r["group"][-1]) for r in rows] == [
        *zip((1, 2, 3, 4, 1, 1), "311212", strict=True)
    ]
    assert [p.name for p in sorted(out.glob("*.png"))] == [
        f"person-00{n}--faces.png" for n in "123"
    ]
    assert group(unsorted, out, **of_squares) == rows
    (out / "person-001").rename(out / "blue")
    shutil.copytree(out / "person-003", out / "person-002", dirs_exist_ok=True)
    shutil.rmtree(out / "person-003")
    gallery = Gallery(**of_squares)
    assert gallery.enroll(out)["person-002"] == 3
    assert gallery.identify(unsorted / "deep/er/a.mkv")[0]["subject"] == "blue"
    with pytest.raises(HermlError, match="may have been sorted"):
        group(unsorted, out, **of_squares)


def test_a_second_run_leaves_nothing_of_the_first(unsorted, of_squares):
    group(unsorted, out := unsorted / "out", **of_squares)
    (out / "notes.txt").write_text("mine")
    (unsorted / "a.mkv").rename(unsorted / "a.unknown")
    with pytest.warns(HermlWarning, match="a.unknown"):
        assert len(group(unsorted, out, **of_squares)) == 2
    assert sorted(p.name for p in out.glob("person*/*")) == ["0001-a", "0002-photo"]
    assert (out / "notes.txt").exists()
    shutil.rmtree(out / "person-002")
    with pytest.raises(HermlError, match="may have been sorted"):
        group(unsorted / "deep", out, **of_squares)
    with pytest.raises(HermlError, match="among the input"):
        group(out / "person-001", out, **of_squares)


def test_two_faces_in_view_at_once_are_never_one_person(unsorted, of_squares, tmp_path):
    twins = write_video(tmp_path / "twins.mkv", film((0.6, "blue", "blue")))
    rows = group([twins, unsorted], tmp_path / "out", threshold=-1, **of_squares)
    for first in (0, 2, 4):
        assert rows[first]["group"] != rows[first + 1]["group"]


def test_features_need_a_threshold_and_no_network(herml, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for name, angle in zip("abcd", (0, 0.3, 0.7, 2), strict=True):
        np.save(tmp_path / f"in/{name}.npy", [[np.cos(angle), np.sin(angle)]])
    assert "Give --threshold" in herml("group", "in", "--out", "out").err
    mean = (np.cos(0.7) + np.cos(0.4)) / 2
    for threshold, groups in ((mean - 0.01, "1112"), (mean + 0.01, "1123")):
        done = herml("group", "in", "--out", "out", "--threshold", threshold, "--json")
        assert "".join(row["group"][-1] for row in json.loads(done.out)) == groups
    assert "4 set(s) of 3 people" in herml("enroll", "out", "--gallery", "g").out
    monkeypatch.setattr(grouping, "MOST_TRACKS", 3)
    assert "up to 3 clips" in herml("group", "in", "--out", "out", "--threshold", 0.5).err


def test_real_clips_are_grouped_and_their_tree_names_others(monkeypatch, tmp_path):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))
    people = [wlasl()[name] for name in ("signer000", "signer010", "signer089")]
    rows = group([c for clips in people for c in clips[:2]], tmp_path, encoder=real_network())
    assert [row["group"][-1] for row in rows] == list("112233")
    gallery = Gallery(encoder=real_network())
    gallery.enroll(tmp_path)
    named = gallery.identify([clips[2] for clips in people])
    assert [row["subject"][-1] for row in named] == list("123")
