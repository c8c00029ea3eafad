import numpy as np
import pytest
from PIL import Image

from herml_protocols import HermlError, HermlWarning, run
from herml_protocols._media.loaders import Window
from standins import write_features, write_pasc, write_sigsets


def read_bee(path):
    kind, target, query, rest = path.read_bytes().split(b"\n", 3)
    cell, rows, columns, rest = rest.split(b" ", 3)
    assert rest[:5] == b"\x78\x56\x34\x12\n"
    values = np.frombuffer(rest[5:], {b"MF": "<f4", b"MB": "u1"}[cell])
    return (kind, target, query), values.reshape(int(rows), int(columns))


def test_end_to_end_with_a_video_that_has_no_face(tmp_path, run_three):
    listed = write_pasc(tmp_path)
    with pytest.warns(HermlWarning, match=f"No face was found in 1 .*{listed['control'][0]}"):
        _, rates = run_three("pasc", tmp_path, "tar@far=0.01", size="8x10", out=tmp_path / "out")
    assert rates[-2:] == [pytest.approx(32 / 36), 1]  # its four genuine pairs are never accepted

    folder = tmp_path / "out/scores/mean-cosine"
    header, scores = read_bee(folder / "control-fold1.mtx")
    _, mask = read_bee(folder / "control-fold1-mask.mtx")
    assert header == (b"S2", b"pasc_video_control.xml", b"pasc_video_control.xml")
    people = np.array([key[:5] for key in listed["control"]])
    expected = np.where(people[:, None] == people, 0xFF, 0x7F) * (1 - np.eye(18))
    np.testing.assert_array_equal(mask, expected)
    others = scores[1:, 1:][mask[1:, 1:] > 0]
    assert -1e30 < scores[0, 1:].max() == scores[1:, 0].max() < others.min()


def test_the_crop_puts_tilted_eyes_level():
    image = np.zeros((300, 300), dtype=np.uint8)
    image[98:102, 98:102] = image[116:120, 122:126] = 255  # 30 pixels apart
    crop = Window.about_eyes(124 + 118j, 100 + 100j).cut(Image.fromarray(image), 0.8)[..., 0]
    assert crop.shape == (80, 64)
    rows, columns = np.nonzero(crop > 128)
    assert np.abs(rows - 30.7).max() < 3
    assert np.abs(np.abs(columns - 31.5) - 15).max() < 3


@pytest.mark.filterwarnings("ignore:1 training video")
def test_features_a_users_mask_and_missing_videos(tmp_path):
    listed = write_sigsets(tmp_path / "lists", people=8)
    features = write_features(tmp_path / "f", {k: k[:5] for keys in listed.values() for k in keys})
    np.save(features / f"{listed['control'][0]}.npy", np.empty((0, 16)))
    (features / f"{listed['training'][0]}.npy").unlink()

    def control(spec):
        with pytest.warns(HermlWarning, match="No face|1 training video|partial"):
            results = run(spec, tmp_path / "lists", "mean-cosine", features=features, out=tmp_path)
        return next(r["mean"] for r in results["results"] if r["measure"] == "tar@far=0.01")

    assert control("pasc") == pytest.approx(44 / 48)
    content = (tmp_path / "scores/mean-cosine/control-fold1-mask.mtx").read_bytes()
    mask = np.frombuffer(content[-576:], "u1").reshape(24, 24).copy()
    mask[0] = mask[:, 0] = 0
    (tmp_path / "mask.mtx").write_bytes(content[:-576] + mask.tobytes())
    assert control(f"pasc:control_mask={tmp_path / 'mask.mtx'}") == 1

    (features / f"{listed['handheld'][0]}.npy").unlink()
    (tmp_path / "mask.mtx").write_bytes(content[:-1])
    with pytest.raises(HermlError, match=r"(?s)not a BEE mask of 24 x 24.*1 handheld video"):
        run(f"pasc:control_mask={tmp_path / 'mask.mtx'}", tmp_path / "lists", features=features)


def test_a_detection_with_a_thousands_comma_is_refused(tmp_path):
    write_pasc(tmp_path)
    file = tmp_path / "pasc_video_pittpatt_detections.csv"
    file.write_text(file.read_text().replace(".jpg,50,", ".jpg,1,050,", 1))
    with pytest.raises(HermlError, match="line 2: expected"):
        run("pasc", tmp_path, "mean-cosine", size="8x10")


def test_max_frames_reaches_the_detector_and_is_refused_with_features(tmp_path, plan):
    write_pasc(tmp_path)
    assert plan("pasc:max_frames=2", tmp_path).detector == {"max_frames": 2}
    with pytest.raises(HermlError, match="max_frames cannot apply to --features"):
        plan("pasc:max_frames=2", tmp_path, features=tmp_path)
