"""What a network needs is known or asked for, and never guessed. All networks are stand-ins."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto
from PIL import Image

from herml_protocols import Gallery, HermlError, Model, load_sets
from networks import write_flattener, write_sface, write_yunet
from stored_cases import STORED
from videos import write_video

pytestmark = pytest.mark.filterwarnings(
    "ignore:Accuracy and thresholds|Held-out accuracy|Each person has one clip"
)
LEVELS = np.random.default_rng(0).integers(256, size=(2, 6, 6, 3), dtype=np.uint8)
SCALED = "mean=0,std=255"


@pytest.fixture(autouse=True)
def _with_no_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HERML_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))


def encoded(encoder, frames=LEVELS):
    Path("sets/ann").mkdir(parents=True, exist_ok=True)
    np.save("sets/ann/a.npy", frames)
    return load_sets("sets", encoder=encoder, detector="none").sets[0]


def flattener(kind=TensorProto.FLOAT, **metadata):
    model = onnx.load(write_flattener("net.onnx", ["n", 6, 6, 3], kind))
    onnx.helper.set_model_props(model, {f"herml.{key}": text for key, text in metadata.items()})
    onnx.save(model, "net.onnx")
    return "net.onnx"


def drawn_faces():
    """Photos of two cartoons, which Haar's cascade finds."""
    with np.load(STORED / "inputs.npz") as inputs:
        faces = inputs["faces"][:2, 0]
    return [Image.fromarray(face).resize((288, 288), Image.Resampling.BILINEAR) for face in faces]


@pytest.mark.parametrize("given", ["", ":mean=0", ":std=255"])
def test_a_networks_scaling_is_asked_for_with_the_usual_values(given):
    with pytest.raises(HermlError, match=r"net.onnx:mean=M,std=S.*127.5.*123.675"):
        encoded(flattener() + given)


def test_scaling_comes_from_the_options_and_then_from_the_file():
    network, levels = flattener(mean="1+2+3", std="2"), LEVELS.astype(float)
    assert_allclose(encoded(network), (levels - [1, 2, 3]).reshape(2, -1) / 2)
    assert_allclose(encoded(f"{network}:mean=0"), levels.reshape(2, -1) / 2)


def test_a_uint8_input_needs_no_scaling():
    assert_allclose(encoded(flattener(TensorProto.UINT8)), LEVELS.reshape(2, -1))


def test_only_an_earlier_releases_export_is_scaled_without_saying_so():
    assert_allclose(encoded(flattener(crop="any")), LEVELS.reshape(2, -1) / 127.5 - 1, atol=1e-6)
    with pytest.raises(HermlError, match="how its input is scaled"):
        encoded(flattener(crop="any", export="2"))


def test_an_export_records_its_scaling():
    Gallery.load(STORED / "dcrl.gallery").model.export_encoder("dcrl.onnx")
    onnx.checker.check_model(model := onnx.load("dcrl.onnx"))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert (metadata["herml.mean"], metadata["herml.std"]) == ("127.5", "127.5")


def test_sface_keeps_lengths_and_so_does_its_saved_model(tmp_path):
    write_sface(tmp_path)
    assert_allclose(encoded("sface", np.full((1, 112, 112, 3), 100, np.uint8)), 100, rtol=1e-5)
    # Scaled to length 1, the dim frame would count as much as the bright one.
    clips = {"ann": [LEVELS // np.uint8([1, 9]).reshape(2, 1, 1, 1)], "bo": [LEVELS]}
    model = Model.fit(clips, "mean-cosine", encoder="sface", detector="none")
    model.save("m")
    assert Model.load("m").similarity(*clips.values()) == model.similarity(*clips.values()) < 0.99


@pytest.mark.parametrize("encoder", ["sface", f"net.onnx:{SCALED}"])
def test_without_yunet_a_network_is_refused_with_the_way_to_get_it(encoder, herml, tmp_path):
    flattener(), write_sface(tmp_path), drawn_faces()[0].save("ann.png")
    command = "enroll", "ann.png", "--name", "ann", "--gallery", "g", "--encoder", encoder
    refused = herml(*command)
    assert refused.status == 2
    assert "huggingface.co/opencv/face_detection_yunet" in refused.err
    assert not Path("g").exists()
    assert herml(*command, "--detector", "haar").status == 0


@pytest.mark.parametrize("kind", ["small photo", "video"])
def test_a_gallery_whose_yunet_is_gone_refuses_to_identify(kind, herml, tmp_path):
    yunet, photo = write_yunet(tmp_path), drawn_faces()[0].resize((128, 128))
    (gallery := Gallery(encoder=f"{flattener()}:{SCALED}")).enroll({"ann": [LEVELS]})
    gallery.save("g"), photo.save("ann.png"), yunet.unlink()
    clip = (
        write_video(tmp_path / "a.mp4", [np.asarray(photo)] * 5) if kind == "video" else "ann.png"
    )
    refused = herml("identify", "g", clip, "--threshold", 0.5)
    assert refused.status == 2
    assert "huggingface.co/opencv/face_detection_yunet" in refused.err


def test_a_model_keeps_the_detector_that_cut_its_faces(tmp_path):
    ann, bo = drawn_faces()
    clips, encoder = {"ann": [ann], "bo": [bo]}, f"{flattener()}:{SCALED}"
    model = Model.fit(clips, "mean-cosine", encoder=encoder, detector="haar")
    model.save("m")
    write_yunet(tmp_path)
    expected = model.similarity([ann], [bo])
    assert Model.load("m", detector="auto:fps=2").similarity([ann], [bo]) == expected
    with pytest.raises(HermlError, match="cut by haar, and yunet cuts them otherwise"):
        Model.load("m", detector="yunet")
    assert Model.load("m", detector="none").similarity([ann], [bo]) != expected


def test_weights_load_where_opencv_could_not_open_them(tmp_path, monkeypatch):
    """On Windows that is any path outside ASCII. Here, OpenCV is refused every path."""

    def refusing_paths(load):
        def refusing(*arguments):
            assert not any(isinstance(each, str) and str(tmp_path) in each for each in arguments)
            return load(*arguments)

        return refusing

    (folder := tmp_path / "Зоя").mkdir()
    write_sface(folder), write_yunet(folder)
    shutil.copy(Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml"), folder)
    monkeypatch.setattr("cv2.data.haarcascades", str(folder))
    monkeypatch.setattr("cv2.CascadeClassifier", refusing_paths(cv2.CascadeClassifier))
    monkeypatch.setattr("cv2.dnn.readNetFromONNX", refusing_paths(cv2.dnn.readNetFromONNX))
    for kind in (cv2.FaceDetectorYN, cv2.FaceRecognizerSF):
        factory = type("Factory", (), {"create": refusing_paths(kind.create)})
        monkeypatch.setattr(cv2, kind.__name__, factory)
    photo = drawn_faces()[0]
    photo.paste("red", (0, 0, 32, 32))
    for detector in ("haar", f"yunet:weights={folder},thorough=false"):
        gallery = Gallery(encoder=f"sface:weights={folder}", detector=detector)
        assert gallery.enroll({"ann": [photo]}) == {"ann": 1}


@pytest.mark.filterwarnings(
    "ignore:.*No face|.*no face", "error::PIL.Image.DecompressionBombWarning"
)
@pytest.mark.parametrize("detector", ["haar", "yunet"])
@pytest.mark.parametrize("size", [(1, 50_000), (50_000, 1), (12_000, 200), (8000, 3400)])
def test_a_blank_picture_of_any_shape_has_no_face_and_ends_no_batch(detector, size, tmp_path):
    write_yunet(tmp_path)
    photo = drawn_faces()[0]
    photo.paste("red", (0, 0, 32, 32))
    gallery = Gallery(encoder=f"{flattener()}:{SCALED}", detector=detector)
    gallery.enroll({"ann": [photo]})
    rows = gallery.identify([Image.new("RGB", size, "grey"), photo], threshold=0.5)
    assert [row["subject"] for row in rows] == ["ann"]
