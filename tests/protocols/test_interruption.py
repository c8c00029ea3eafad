"""Reading stops when another thread is interrupted."""

import threading

import pytest

from herml_protocols import Gallery, Model
from herml_protocols._media.detection import WholeFrames
from videos import pattern_frames, write_video


@pytest.mark.filterwarnings("ignore:Accuracy and thresholds")
def test_ctrl_c_stops_the_other_threads_clip(tmp_path, monkeypatch):
    clips = {str(person): [pattern_frames(person, take) for take in (0, 1)] for person in (1, 2)}
    gallery = Gallery(Model.fit(clips, "mean-cosine", detector="none", jobs=2))
    gallery.enroll(clips)
    videos = [write_video(tmp_path / f"{k}.mp4", pattern_frames(k, count=2000)) for k in (1, 2)]
    begun, interrupted, frames, find = threading.Event(), threading.Event(), [], WholeFrames.find

    def counting(detector, image):
        if threading.current_thread() is threading.main_thread():
            begun.wait(60)
            interrupted.set()
            raise KeyboardInterrupt
        begun.set()
        interrupted.wait(60)
        frames.append(image)
        return find(detector, image)

    monkeypatch.setattr(WholeFrames, "find", counting)
    with pytest.raises(KeyboardInterrupt):
        gallery.identify(videos)
    assert 0 < len(frames) < 1000
