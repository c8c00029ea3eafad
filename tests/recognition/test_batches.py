"""No input ends a batch, and no ending loses finished work."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import squares
from herml_protocols import HermlWarning, group
from herml_protocols.hookspecs import Part
from squares import FLAGS, film, picture
from videos import write_video

resource = pytest.importorskip("resource")
SPOILERS = {
    "film.mp4": lambda path: path.write_text("no video"),
    "snap.jpg": lambda path: path.write_text("no photo"),
    "junk.npy": lambda path: path.write_text("no array"),
    "nan.npy": lambda path: np.save(path, np.full((2, 3), np.nan)),
    "wide.npy": lambda path: np.save(path, np.ones((2, 7))),
    "loop.jpg": lambda path: path.symlink_to(path.name),
    "gone.mp4": lambda path: path.symlink_to("nowhere"),
}


def test_each_bad_file_is_named_once_and_the_others_are_done(identify, herml, tmp_path):
    for name, spoil in SPOILERS.items():
        spoil(tmp_path / "photos" / name)
    identified = identify(*(tmp_path / "photos").iterdir(), "--json")
    grouped = herml("group", "photos", "--out", "out", "--json", *FLAGS)
    enrolled = herml("enroll", "photos", "--gallery", "new", *FLAGS)
    for done in (identified, grouped, enrolled):
        warnings = done.err.split("Warning: ")
        named = [sum(Path(name).stem in each for each in warnings) for name in SPOILERS]
        assert (done.status, named) == (1, [1] * len(SPOILERS)), done.err
    assert {row["subject"] for row in json.loads(identified.out)} == {"red", "green"}
    assert len(json.loads(grouped.out)) == 2
    assert "2 set(s) of 2 people" in enrolled.out


def test_fit_goes_on_without_a_bad_file(clips, herml, tmp_path):
    for person, sets in clips.items():
        (tmp_path / "data" / person).mkdir(parents=True)
        for number, frames in enumerate(sets):
            np.save(tmp_path / f"data/{person}/{number}.npy", frames)
    SPOILERS["wide.npy"](tmp_path / "data/p0/0.npy")
    done = herml("fit", "data", "--out", "m", "--method", "mean-lda")
    assert (done.status, "p0/0" in done.err, "on 47 clip(s)" in done.out) == (1, True, True)
    assert "choosing among 2 people" in done.out


def test_no_face_is_an_answer_for_a_probe_and_a_loss_for_enroll(identify, herml, tmp_path):
    Image.fromarray(picture()).save(tmp_path / "photos/blank.png")
    assert identify("photos/blank.png").status == 0
    assert herml("enroll", "photos", "--gallery", "g", *FLAGS).status == 1


def test_a_detector_that_fails_midway_costs_only_the_rest_of_that_clip(reopened, show, tmp_path):
    class Fragile(squares.Squares):
        def find(self, image):
            if image[80, 240, :2].min() > 200:  # the yellow one
                raise RuntimeError("a bug")
            return super().find(image)

    gallery = reopened(detectors=[Part("squares", Fragile)], encoders=squares.herml_encoders())
    with pytest.warns(HermlWarning, match="a bug.*The rest of it is left out"):
        rows = gallery.identify([show, tmp_path / "photos/green.png"])
    assert [row["subject"] for row in rows] == ["red", None, "green"]


@pytest.fixture
def limit():
    before = {}

    def lower(kind, value):
        before[kind] = resource.getrlimit(kind)
        resource.setrlimit(kind, (value, before[kind][1]))

    yield lower
    for kind, values in before.items():
        resource.setrlimit(kind, values)


def test_more_arrays_than_can_be_open_at_once(herml, tmp_path, limit):
    (tmp_path / "in").mkdir()
    for number, frames in enumerate(np.random.default_rng(0).normal(size=(300, 2, 16))):
        np.save(tmp_path / f"in/{number}.npy", frames)
    limit(resource.RLIMIT_NOFILE, 200)
    assert herml("enroll", "in", "--gallery", "g").status == 0
    assert herml("identify", "g", *(tmp_path / "in").iterdir()).status == 0
    assert herml("group", "in", "--out", "out", "--threshold", 0.9).status == 0


def test_group_leaves_out_what_lies_too_deep(known, herml, tmp_path):
    (tmp_path / "photos").joinpath(*"d" * 150).mkdir(parents=True)
    done = herml("group", "photos", "--out", "out", *FLAGS)
    assert (done.status, "folders deep" in done.err) == (1, True)


@pytest.mark.parametrize("load", ["tracks", "pixels"])
def test_group_refuses_at_once_what_its_memory_cannot_hold(load, herml, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(2000 if load == "tracks" else 0):
        (tmp_path / f"in/{number}.png").touch()
    Image.new("L", (2000, 2000) if load == "pixels" else (9, 9)).save(tmp_path / "in/a.png")
    done = herml("group", "in", "--out", "out", "--memory", "40MB", *FLAGS)
    assert (done.status, "raise --memory" in done.err, "could not be read" in done.err) == (
        2,
        True,
        False,
    )


def test_group_works_again_after_it_was_stopped_amid_its_files(
    known, of_squares, tmp_path, monkeypatch
):
    rows, replace = group(tmp_path / "photos", out := tmp_path / "out", **of_squares), Path.replace

    def dying(path, target):
        if "person-002" in str(target):
            raise SystemExit
        return replace(path, target)

    with monkeypatch.context() as patched, pytest.raises(SystemExit):  # noqa: PT012
        patched.setattr(Path, "replace", dying)
        group(tmp_path / "photos", out, **of_squares)
    assert group(tmp_path / "photos", out, **of_squares) == rows


def started(tmp_path, *arguments, **how):
    command = [sys.executable, "-m", "herml_protocols", "identify", "g", *arguments, *FLAGS[:2]]
    process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, **how)
    guard = threading.Timer(120, process.kill)
    guard.daemon = True
    guard.start()
    return process


def test_a_full_disk_costs_only_the_file_that_does_not_fit(known, show, tmp_path):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    arguments = "show.mkv", "--json", "--out", "out"
    process = started(tmp_path, *arguments, stderr=subprocess.PIPE, preexec_fn=small_files)
    out, err = process.communicate()
    assert (process.returncode, len(json.loads(out))) == (2, 5)
    assert "Cannot write out/timeline.html" in err
    assert len((tmp_path / "out/timeline.csv").read_text().splitlines()) == 6


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("flag", ["--json", "--jsonl"])
def test_a_full_standard_output_is_named(flag, identify):
    full = Path("/dev/full").open("w")  # noqa: SIM115
    with redirect_stdout(full):
        done = identify("photos/red.png", flag)
    with suppress(OSError):
        full.close()
    assert (done.status, "Cannot write the standard output" in done.err) == (2, True)


def test_three_cameras_are_read_at_once_and_a_hangup_keeps_all_their_rows(known, tmp_path):
    people, done = ("red", "green", "blue"), threading.Event()

    def feed(person):
        video = write_video(tmp_path / f"{person}.ts", film((3, person))).read_bytes()
        with (tmp_path / person).open("wb", 0) as pipe:
            pipe.write(video)
            done.wait(120)

    for person in people:
        os.mkfifo(tmp_path / person)
        threading.Thread(target=feed, args=[person], daemon=True).start()
    arguments = *people, "--jsonl", "--out", "out", "--jobs", "1"
    with started(
        tmp_path, *arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    ) as process:
        seen = set()
        while len(seen) < 3:
            seen.add(json.loads(process.stdout.readline())["clip"])
        process.send_signal(signal.SIGHUP)
        process.stdout.read()
    done.set()
    table = (tmp_path / "out/timeline.csv").read_text().splitlines()[1:]
    assert process.returncode == 128 + signal.SIGHUP
    assert {(line.split(",")[0], line.split(",")[4]) for line in table} == {
        *zip(people, ("red", "green", ""), strict=True)
    }
