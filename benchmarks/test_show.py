"""From a photo of each of ten people to the timeline of a show: whole commands, on real faces."""

import json
import math
import subprocess
import sys
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest

from herml_protocols import group
from portraits import real_network
from shapes import cost_of, write_repeats
from show import draw_scenes, judged, wlasl, write_photos, write_show
from synthetic import real_data

pytestmark = pytest.mark.filterwarnings("ignore::herml_protocols.hookspecs.HermlWarning")


@pytest.fixture(autouse=True)
def real_weights(monkeypatch):
    monkeypatch.setenv("HERML_WEIGHTS", str(real_data("models")))


@pytest.fixture(scope="module")
def studio(request, tmp_path_factory):
    """A folder with `photos` of every other person and `show.mp4`, and who appears in that."""
    folder = tmp_path_factory.mktemp("studio")
    people = ["signer010"] if request.config.getoption("--tiny") else list(wlasl())
    write_photos(folder / "photos", people[::2])
    return folder, write_show(folder / "show.mp4", draw_scenes(people), codec="libx264", bits=1e6)


def enrolled(folder, encoder):
    """The start of the command that identifies with this encoder."""
    if encoder == "dlib" and not (find_spec("dlib") and find_spec("face_recognition_models")):
        pytest.skip("dlib and its weights are not installed")
    spec = "dlib" if encoder == "dlib" else real_network()
    cost_of("enroll", folder / "photos", "--gallery", folder / encoder, "--encoder", spec)
    return "identify", str(folder / encoder)


@pytest.mark.parametrize(("encoder", "target"), [("MobileFaceNet", 4), ("dlib", 2)])
def test_a_show_is_named_faster_than_it_plays(encoder, target, studio, benchmark, verdict, note):
    folder, truth = studio
    command = [sys.executable, "-m", "herml_protocols", *enrolled(folder, encoder)]
    command += [folder / "show.mp4", "--out", folder / "out", "--json"]
    rounds = 1 if len(truth) < 3 else 3
    rows = json.loads(benchmark.pedantic(subprocess.check_output, (command,), rounds=rounds))
    known, names = {p.stem for p in (folder / "photos").iterdir()}, {each: set() for each in truth}
    for row, appearances in zip(rows, judged(rows, truth), strict=True):
        assert len({each.person for each in appearances}) == 1
        assert all(any(each.holds(box) for each in appearances) for box in row["boxes"])
        for each in appearances:
            names[each] |= {row["subject"]} - {None}
    right = fmean(names[each] == {each.person} for each in truth if each.person in known)
    wrong = fmean([bool(names[each]) for each in truth if each.person not in known] or [0])
    note(known_named=right, strangers_named=wrong)
    if encoder == "MobileFaceNet":
        assert (right >= 0.95, wrong <= 0.05) == (True, True)
    verdict(max(each.end for each in truth), target)


def test_memory_stays_flat_over_an_hour(studio, benchmark, tiny, note):
    folder, truth = studio
    command = *enrolled(folder, "MobileFaceNet"), "--jsonl", "--out", folder / "long"
    times = 2 if tiny else math.ceil(3600 / max(each.end for each in truth))
    hour = write_repeats(folder / "hour.mp4", folder / "show.mp4", times)
    short = cost_of(*command, folder / "show.mp4").peak_bytes
    long = benchmark.pedantic(cost_of, (*command, hour)).peak_bytes
    note(once_mb=short / 1e6, hour_mb=long / 1e6)
    assert long <= 1.5 * short


def test_the_clips_are_grouped_by_person(benchmark, tiny, note, tmp_path):
    clips = wlasl()["signer010"] if tiny else real_data("videos/wlasl")
    rows = benchmark.pedantic(group, (clips, tmp_path), {"encoder": real_network()})
    joined, mates = (
        {pair for pair in combinations(range(len(rows)), 2) if keys[pair[0]] == keys[pair[1]]}
        for keys in ([row["group"] for row in rows], [Path(row["clip"]).parent for row in rows])
    )
    note(pairwise_f=(f := 2 * len(joined & mates) / (len(joined) + len(mates))))
    assert f >= 0.95
