"""Real footage, with crowds, cuts and tilted heads: who is named, and what that costs."""

import csv
import json
import statistics
from collections import Counter, deque
from pathlib import Path

import av
import pytest

from herml_protocols import Gallery
from portraits import real_network
from shapes import cpu_clock, python, write_repeats
from synthetic import real_data

pytestmark = pytest.mark.filterwarnings("ignore::herml_protocols.hookspecs.HermlWarning")
_LEAST_OVERLAP = 0.15  # seconds; the truth's times are rough


@pytest.fixture(autouse=True)
def real_weights(monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))


def test_appearances_are_named(benchmark, tiny, note):
    folder, gallery = real_data("videos/wild"), Gallery(encoder=real_network())
    gallery.enroll(folder / "photos")
    with (folder / "truth.csv").open() as file:
        truth = [each for each in csv.DictReader(file) if not tiny or each["clip"] == "stage.mp4"]
    clips = [folder / name for name in sorted({each["clip"] for each in truth})]
    rows = benchmark.pedantic(gallery.identify, (clips,))

    def names(row, each):
        shared = min(row["end"], float(each["end"])) - max(row["start"], float(each["start"]))
        is_theirs = (Path(row["clip"]).name, row["subject"]) == (each["clip"], each["person"])
        return is_theirs and shared > _LEAST_OVERLAP

    named = sum(any(names(row, each) for row in rows) for each in truth)
    wrong = sum(not any(names(row, each) for each in truth) for row in rows if row["subject"])
    tracks = Counter(Path(row["clip"]).name for row in rows)
    note(named=named, wrong=wrong, appearances=len(truth), office_tracks=tracks["office.avi"])
    assert named >= (1 if tiny else 7)
    assert wrong <= len(truth) / 20
    assert tracks["office.avi"] <= 8


def write_enlarged(path, source, times):
    with av.open(str(source)) as small, av.open(str(path), "w") as large:
        original = small.streams.video[0]
        settings = {"preset": "veryfast", "crf": "20"}
        stream = large.add_stream("libx264", original.average_rate, settings)
        stream.width, stream.height = times * original.width, times * original.height
        for frame in small.decode(original):
            large.mux(stream.encode(frame.reformat(stream.width, stream.height)))
        large.mux(stream.encode())
    return path


def cpu_seconds(work, *arguments):
    began = cpu_clock()
    result = work(*arguments)
    return cpu_clock() - began, result


def decode(path):
    with av.open(str(path)) as video:
        deque(video.decode(video=0), 0)


@pytest.mark.parametrize(("enlarged", "target"), [(1, 1.5), (2, 2)], ids=["1080p", "4K"])
def test_a_busy_scene_costs_less_than_it_did(
    enlarged, target, checkout_of, benchmark, tiny, note, tmp_path
):
    if tiny:
        pytest.skip("the release starts too slowly for a tiny size")
    folder, released = real_data("videos/wild"), checkout_of("3b73f69")
    once = folder / "concourse.mp4"
    if enlarged > 1:
        once = write_enlarged(tmp_path / "once.mp4", once, enlarged)
    clip, herml = write_repeats(tmp_path / "clip.mp4", once, 5), ("-m", "herml_protocols")
    enrolling = "enroll", folder / "photos", "--gallery", "g", "--encoder", real_network()
    python(released, tmp_path, *herml, *enrolling)
    ours, theirs = [], []

    def identify(checkout, times, *flags):
        command = *herml, "identify", "g", clip, "--json", *flags
        seconds, rows = cpu_seconds(python, checkout, tmp_path, *command)
        times.append(seconds)
        assert len(json.loads(rows)) >= 5

    benchmark.pedantic(
        lambda: identify(None, ours),
        setup=lambda: identify(released, theirs, "--threshold", 0.42),
        rounds=3,
    )
    now, before = statistics.median(ours), statistics.median(theirs)
    decoding, _ = cpu_seconds(decode, clip)
    note(cpu_seconds=now, released=before, decoding=decoding, ratio=before / now, target=target)
    assert before / now >= target
