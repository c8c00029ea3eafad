"""From video to face tracks."""

import multiprocessing
import struct
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from herml_protocols import HermlError, HermlWarning, load_sets
from herml_protocols._media.sampling import sample_video
from portraits import tracks_of
from synthetic import real_data
from videos import pattern_frames, read_video, signers, write_video


@pytest.fixture(scope="module")
def two_people():
    """A second and a half of each of two people."""
    return [read_video(clips[0])[:45] for clips in list(signers().values())[:2]]


def test_faces_are_found_in_most_sampled_frames_of_ytc():
    for clip in real_data("videos/ytc").glob("*.avi"):
        sampled = sum(1 for _ in sample_video(clip, 10, []))
        assert max(track.detections for track in tracks_of(clip)) >= 0.8 * sampled


def test_a_clip_of_ten_frames_and_a_photo_each_give_a_track(two_people, tmp_path):
    (track,) = tracks_of(write_video(tmp_path / "short.mp4", two_people[0][:10]))
    assert len(track.faces.frames) == 10
    Image.fromarray(two_people[0][0]).save(tmp_path / "photo.JPG")
    (still,) = tracks_of([tmp_path / "photo.JPG"])
    assert np.corrcoef(still.faces.frames[0].ravel(), track.faces.frames[0].ravel())[0, 1] > 0.9


def test_two_people_side_by_side_give_two_whole_tracks(two_people, tmp_path):
    tracks = tracks_of(
        write_video(tmp_path / "c.mp4", map(np.hstack, zip(*two_people, strict=True)))
    )
    assert [(t.start, t.end) for t in tracks] == [pytest.approx((0, 1.76), abs=0.2)] * 2


def test_a_cut_to_another_person_in_the_same_place_starts_a_new_track(two_people, tmp_path):
    clip = write_video(tmp_path / "ann" / "c.mp4", two_people[0][:20] + two_people[1])
    spans = [(track.start, track.end) for track in tracks_of(clip)]
    assert spans == [pytest.approx((0, 0.76), abs=0.12), pytest.approx((0.8, 2.56), abs=0.12)]
    with pytest.warns(HermlWarning, match="ann/c: it has 2 face tracks.*dominant.*from 0.8 to 2"):
        load_sets(tmp_path)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_display_matrix_gives_upright_frames(degrees, mirror, tmp_path):
    upright = pattern_frames(1)[:, :32]
    # The tag turns anticlockwise, and then mirrors.
    stored = np.rot90(upright[:, :, :: -1 if mirror else 1], -degrees // 90, axes=(1, 2))
    clip = write_video(tmp_path / "c.mp4", stored, rotation=degrees, mirror=mirror)
    assert np.abs(next(sample_video(clip, 0, [])).image.astype(int) - upright[0]).mean() < 8


@pytest.mark.parametrize(
    ("name", "how"),
    [("c.avi", {}), ("c.mp4", {"movflags": "faststart"}), ("c.mkv", {}), ("c.mkv", {"sound": 8})],
)
def test_a_video_cut_short_is_named_with_the_frames_read_and_declared(name, how, tmp_path):
    clip = write_video(tmp_path / "ann" / name, pattern_frames(1, count=200), **how)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.warns(HermlWarning, match=r"ann/c: only \d+ of its 200 declared frames"):
        assert len(load_sets(tmp_path, detector="none").sets[0]) > 50


def frames_read(root):
    return [len(frames) for frames in load_sets(root, detector="none:fps=0").sets]


@pytest.mark.parametrize("skipped", [0, 30])
def test_an_mp4_trimmed_by_an_edit_list_is_not_damaged(skipped, tmp_path):
    clip = write_video(tmp_path / "ann" / "c.mp4", pattern_frames(1, count=100))
    data = bytearray(clip.read_bytes())
    # The edit's length is in milliseconds, and its start in 1/12,800 s.
    struct.pack_into(">II", data, data.rindex(b"elst") + 12, 1000, 512 * skipped)
    clip.write_bytes(data)
    assert frames_read(tmp_path) == [25]


def test_an_mkv_whose_sound_is_longer_is_not_damaged(tmp_path):
    write_video(tmp_path / "ann" / "c.mkv", pattern_frames(1, count=25), sound=3)
    assert frames_read(tmp_path) == [25]


def test_cameras_file_names_and_live_photos_give_sets(tmp_path):
    folder = tmp_path / "ann"
    write_video(folder / "a.264", pattern_frames(1), codec="libx264")
    write_video(folder / "b.mpg", pattern_frames(2), codec="mpeg2video").rename(folder / "b.MOD")
    write_video(folder / "c.3g2", pattern_frames(3))
    write_video(folder / "IMG_1.MOV", pattern_frames(4))
    Image.fromarray(pattern_frames(4)[0]).save(folder / "IMG_1.JPG")
    with pytest.warns(HermlWarning, match="a set of one frame"):
        keys = load_sets(tmp_path, detector="none").keys
    assert keys == [f"ann/{name}" for name in ("a", "b", "c", "IMG_1.JPG", "IMG_1.MOV")]


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    clip = write_video(tmp_path / "ann" / "c.avi", pattern_frames(1))
    assert b"Lavf" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", b"\xe9\xff\xfe\xe9"))
    assert frames_read(tmp_path) == [12]


@pytest.mark.parametrize("name_playlists", [True, False])
def test_a_playlist_named_as_a_video_opens_no_other_file(name_playlists, tmp_path, monkeypatch):
    if not name_playlists:  # the seal must hold for kinds that are not known by their start
        monkeypatch.setattr("herml_protocols._media.video._PLAYLIST_STARTS", ())
    write_video(tmp_path / "ann" / "real.avi", pattern_frames(1))
    (tmp_path / "ann" / "x.mp4").write_text("ffconcat version 1.0\nfile real.avi\n")
    with pytest.warns(HermlWarning) as caught:
        assert load_sets(tmp_path, detector="none").keys == ["ann/real"]
    said = " ".join(str(warning.message) for warning in caught)
    assert f"ann/x: it cannot be read as video: {'it is a playlist' * name_playlists}" in said


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_reads_a_video_after_its_parent(tmp_path):
    clip = write_video(tmp_path / "ann" / "c.mp4", pattern_frames(1, side=240))
    assert frames_read(tmp_path) == [len(read_video(clip))]
    worker = multiprocessing.get_context("fork").Process(target=frames_read, args=[tmp_path])
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


def test_damaged_and_faceless_clips_are_named_and_the_rest_are_kept(two_people, tmp_path):
    write_video(tmp_path / "ann" / "good.MP4", two_people[0][:10])
    write_video(tmp_path / "ann" / "wall.mp4", np.full((10, 64, 64, 3), 128, np.uint8))
    (tmp_path / "ann" / "broken.mov").write_bytes(b"not a video")
    with pytest.warns(HermlWarning) as caught:
        assert load_sets(tmp_path).keys == ["ann/good"]
    said = " ".join(str(warning.message) for warning in caught)
    assert "No face was found in 1 clip(s): ann/wall." in said
    assert "ann/broken: it cannot be read as video" in said


def test_no_face_at_all_points_to_the_detector(tmp_path):
    write_video(tmp_path / "ann" / "c.mp4", pattern_frames(1))
    with pytest.raises(HermlError, match=r"No face was found in ann/c.*--detector none"):
        load_sets(tmp_path)


def test_a_long_clip_is_capped_evenly_in_memory_that_does_not_grow(tmp_path):
    def peak_and_levels(count):
        frames = (np.full((48, 48, 3), 250 * k // count, np.uint8) for k in range(count))
        clip = write_video(tmp_path / f"{count}.mp4", frames)
        tracemalloc.start()
        (track,) = tracks_of(clip, detector="none:max_frames=11", size="96x96")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, track.faces.frames.mean(axis=(1, 2))

    (short, _), (long, levels) = peak_and_levels(100), peak_and_levels(2000)
    assert long < 1.5 * short
    assert levels == pytest.approx(np.linspace(0, 250, 11), abs=20)
