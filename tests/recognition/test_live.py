"""Rows as they come: from frames, pipes and long videos."""

import json
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from collections import deque
from itertools import chain, islice, repeat

import pytest

import squares
from herml_protocols import HermlError
from herml_protocols.hookspecs import Part
from squares import film, picture
from videos import write_video

STOPS_AT_THE_YELLOW_FACE = """
import sys
from herml_protocols.hookspecs import Part, hookimpl
from squares import Squares, herml_encoders

class Stopping(Squares):
    def find(self, image):
        return sys.exit(130) if image[80, 240, :2].min() > 200 else super().find(image)

@hookimpl
def herml_detectors():
    return [Part("squares", Stopping)]
"""


def final(rows):
    return sorted((row for row in rows if "provisional" not in row), key=lambda row: row["track"])


def test_an_endless_track_is_named_within_two_seconds(known):
    camera = iter(endless := [picture("green")] * 1000)
    row = next(known.watch(camera))
    assert (row["subject"], row["provisional"]) == ("green", True)
    assert len(endless) - len(list(camera)) <= 50


def test_watch_ends_with_the_rows_of_identify(known, frames, show):
    def essence(rows):
        return [(r["track"], r["subject"], r["stranger"], r["boxes"][-1]) for r in rows]

    rows = list(known.watch(frames))
    assert essence(final(rows)) == essence(known.identify(show))
    assert [row["track"] for row in rows if "provisional" in row] == [1, 2, 3]
    assert max(row["end"] for row in known.watch(frames, fps=12.5)) > 6


def test_watch_refuses_what_is_no_video(known):
    with pytest.raises(HermlError, match="fps"):
        known.watch([], fps=0)
    with pytest.raises(HermlError, match="Frame 0 is no picture"):
        list(known.watch(picture("red")))


def test_a_long_track_encodes_only_its_chosen_faces_and_each_once(reopened):
    counts = []

    class Counting(squares.Hues):
        def encode(self, frames, ctx):
            counts.extend(frame.tobytes() for frame in frames)
            return super().encode(frames, ctx)

    gallery = reopened(encoders=[Part("hues", Counting)], detectors=squares.herml_detectors())
    fading = [(picture("red") * (1 - n / 250)).astype("uint8") for n in range(150)]
    assert len(list(gallery.watch(fading, fps=10))) == 2
    assert 5 < len(counts) == len(set(counts)) <= 10  # for the provisional name, and for the last


def test_memory_does_not_grow_with_the_video(known):
    scenes = chain.from_iterable(repeat([picture("red")] * 4 + [picture(None, "green")] * 4))
    rows, held = known.watch(scenes, fps=10), []
    tracemalloc.start()
    for _ in range(3):
        deque(islice(rows, 30), 0)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < picture().nbytes / 3


def test_a_named_pipe_gives_the_rows_of_the_file(identify, show, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    assert "must be a file" in identify("pipe", "--out", "out", "--annotate").err
    assert "only once" in identify("pipe", "pipe").err
    threading.Thread(target=pipe.write_bytes, args=[show.read_bytes()], daemon=True).start()
    done = identify("pipe", "--jsonl")
    whole = json.loads(identify(show, "--json").out)
    assert final(map(json.loads, done.out.splitlines())) == [r | {"clip": "pipe"} for r in whole]
    assert "pipe: at 0:00" in done.err


def test_stdin_is_read_as_it_comes_and_ctrl_c_keeps_the_rows(known, tmp_path):
    video = write_video(tmp_path / "live.ts", film((1.2, "red"), (3, None, "green")))
    command = ["identify", "g", "-", "--jsonl", "--out", "out", "--plugin", squares.__file__]
    with subprocess.Popen(
        [sys.executable, "-m", "herml_protocols", *command],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        (guard := threading.Timer(120, process.kill)).start()
        process.stdin.write(video.read_bytes())
        process.stdin.flush()
        early = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.send_signal(signal.SIGINT)
        late, status = list(map(json.loads, process.stdout)), process.wait()
        guard.cancel()
    assert [row["subject"] for row in early] == ["red", "red", "green"]
    assert ([row["subject"] for row in final(early + late)], status) == (["red", "green"], 130)
    assert "was interrupted" in (tmp_path / "out/timeline.html").read_text()
    assert len((tmp_path / "out/timeline.csv").read_text().splitlines()) == 3


def test_ctrl_c_prints_the_rows_so_far_without_jsonl(known, herml, show, tmp_path):
    (tmp_path / "stopping.py").write_text(STOPS_AT_THE_YELLOW_FACE)
    done = herml("identify", "g", show, "--json", "--plugin", "stopping.py")
    assert (done.status, [row["subject"] for row in json.loads(done.out)]) == (130, ["red", None])
