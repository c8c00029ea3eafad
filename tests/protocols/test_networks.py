"""Detectors and encoders that run a network, on stand-ins whose outputs can be foreseen."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto
from PIL import Image
from scipy.ndimage import gaussian_filter

from herml_protocols import HermlError, Model
from herml_protocols._media.faces import crop_face
from networks import LANDMARKS, write_flattener, write_mixer, write_sface, write_yunet
from portraits import built
from videos import pattern_frames

PLAIN = "mean=127.5,std=127.5,crop=any"


def scene(height, width, red_cell):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(height, width, 3)), (6, 6, 0))
    image = (128 + 30 * noise / noise.std()).clip(0, 255).astype(np.uint8)
    image[red_cell] = (255, 0, 0)
    return image


def test_yunet_gives_landmarks_and_the_crop_that_opencv_aligns(tmp_path):
    image = scene(200, 300, np.s_[64:96, 128:160])
    write_yunet(tmp_path)
    (face,) = built("detector", f"yunet:weights={tmp_path},thorough=false").find(image)
    assert_allclose([face.left, face.top, face.width, face.height], [112, 48, 64, 64], atol=0.01)
    assert_allclose(face.landmarks, 32 * LANDMARKS + [128, 64], atol=0.01)
    row = np.float32([[0, 0, 1, 1, *face.landmarks.ravel()]])
    theirs = cv2.FaceRecognizerSF.create(str(write_sface(tmp_path)), "").alignCrop(image, row)
    assert (
        np.abs(np.asarray(crop_face(Image.fromarray(image), face), dtype=int) - theirs).mean() < 1
    )


def test_yunet_reports_a_large_frame_in_its_own_pixels(tmp_path):
    write_yunet(tmp_path)
    image = scene(640, 1280, np.s_[128:192, 256:320])
    (face,) = built("detector", f"yunet:weights={tmp_path},thorough=false").find(image)
    assert_allclose([face.left, face.top, face.width], [224, 96, 128], atol=0.01)


def test_sface_takes_rgb_and_aligns_where_it_finds_landmarks(tmp_path, ctx, monkeypatch):
    write_yunet(tmp_path), write_sface(tmp_path)
    monkeypatch.setenv("HERML_WEIGHTS", str(tmp_path))
    frames = np.array([scene(112, 112, np.s_[:0]), scene(112, 112, np.s_[24:56, 24:56])])
    plain, aligned = built("encoder", "sface:crop=any").encode(frames, ctx)
    blocks = (
        frames.reshape(2, 4, 28, 4, 28, 3).mean(axis=(2, 4)).transpose(0, 3, 1, 2).reshape(2, -1)
    )
    assert_allclose(plain, blocks[0], rtol=1e-5)
    row = np.float32([[0, 0, 1, 1, *(32 * LANDMARKS + 64).ravel()]])
    theirs = cv2.FaceRecognizerSF.create(str(write_sface(tmp_path)), "")
    padded = np.pad(frames[1, ..., ::-1], ((40, 40), (40, 40), (0, 0)))
    assert_allclose(aligned, theirs.feature(theirs.alignCrop(padded, row))[0], atol=0.01)


@pytest.mark.parametrize("shape", [["n", 3, 6, 4], [1, 3, 6, 4], [2, 6, 4, 3]])
def test_onnx_gets_the_layout_colour_order_and_scaling_asked_for(shape, tmp_path, ctx):
    file = write_flattener(tmp_path / "net.onnx", shape)
    encoder = built("encoder", f"onnx:model={file},order=BGR,mean=1+2+3,std=2")
    frames = np.random.default_rng(0).integers(256, size=(5, 6, 4, 3), dtype=np.uint8)
    expected = (frames[..., ::-1] - np.array([1, 2, 3])) / 2
    expected = expected.transpose(0, 3, 1, 2) if shape[1] == 3 else expected
    assert encoder.size == (4, 6)
    assert_allclose(encoder.encode(frames, ctx), expected.reshape(5, -1))


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("encoder", "onnx:model={}/none.onnx", "there is no file"),
        ("encoder", "onnx:model={}/face_detection_yunet_2023mar.onnx", "Cannot load"),
        ("encoder", "onnx:model={}/free.onnx", "Add the option size=WxH"),
        ("encoder", "onnx:model={}/free.onnx,size=4x4,output=x", r"no output 'x'.*vector \(48\)"),
        ("encoder", "onnx:model={}/bytes.onnx,mean=1", "uint8 levels as they are"),
        ("encoder", "sface:weights={}", r"sface_2021dec.onnx is not in.*https://.*--encoder dlib"),
        ("detector", "yunet:weights={}", "OpenCV cannot load"),
    ],
)
def test_missing_or_damaged_weights_are_named(kind, spec, message, tmp_path):
    (tmp_path / "face_detection_yunet_2023mar.onnx").write_bytes(b"<html>")
    write_flattener(tmp_path / "free.onnx", ["n", 3, "h", "w"])
    write_flattener(tmp_path / "bytes.onnx", [1, 3, 4, 4], TensorProto.UINT8)
    with pytest.raises(HermlError, match=message):
        built(kind, spec.format(tmp_path))


@pytest.mark.filterwarnings("ignore:Accuracy and thresholds")
def test_a_model_follows_its_weights_when_they_move_but_not_when_they_change(tmp_path):
    file = write_flattener(tmp_path / "net.onnx", ["n", 3, 6, 6])
    clips = {str(person): [pattern_frames(person, take) for take in (0, 1)] for person in (1, 2)}
    model = Model.fit(clips, "mean-cosine", encoder=f"{file}:order=bgr,{PLAIN}")
    model.save(tmp_path / "m")
    Image.fromarray(clips["1"][0][0]).save(photo := tmp_path / "photo.png")
    expected = model.verify(photo, clips["2"][0])

    moved = file.rename(tmp_path / "moved.onnx")
    with pytest.raises(HermlError, match="there is no file"):
        Model.load(tmp_path / "m").verify(photo, photo)
    assert Model.load(tmp_path / "m", encoder=str(moved)).verify(photo, clips["2"][0]) == expected
    write_flattener(moved, [1, 3, 6, 6])
    with pytest.raises(HermlError, match="not the ones that this model was fitted with"):
        Model.load(tmp_path / "m", encoder=str(moved)).verify(photo, photo)


@pytest.mark.parametrize("kind", ["FLOAT16", "DOUBLE", "UINT8"])
def test_onnx_takes_other_types_of_input(kind, tmp_path, ctx):
    file = write_flattener(tmp_path / "net.onnx", ["n", 6, 6, 3], getattr(TensorProto, kind))
    frames = pattern_frames(1, side=6)
    expected = frames if kind == "UINT8" else frames / 127.5 - 1
    vectors = built("encoder", f"onnx:model={file}" + f",{PLAIN}" * (kind != "UINT8")).encode(
        frames, ctx
    )
    assert_allclose(vectors, expected.reshape(len(frames), -1), atol=1e-3)


@pytest.mark.parametrize(("shape", "size"), [(["n", "c", 6, 6], ""), (list("nchw"), "6x6")])
def test_onnx_finds_the_channels_where_their_axis_is_dynamic(shape, size, tmp_path, ctx):
    free, fixed = (
        built("encoder", f"onnx:model={write_mixer(tmp_path / name, each, 0)},size={size},{PLAIN}")
        for name, each in (("free.onnx", shape), ("fixed.onnx", ["n", 3, 6, 6]))
    )
    frames = pattern_frames(1, side=6)
    assert_allclose(free.encode(frames, ctx), fixed.encode(frames, ctx))


def test_onnx_takes_the_embedding_among_its_outputs_or_the_one_asked_for(tmp_path, ctx):
    frames, file = pattern_frames(1, side=6), tmp_path / "net.onnx"
    levels = frames.reshape(len(frames), -1).astype(float)

    def encoded(outputs, more=""):
        write_flattener(file, ["n", 6, 6, 3], outputs=outputs)
        return built("encoder", f"onnx:model={file},mean=0,std=1{more}").encode(frames, ctx)

    assert_allclose(encoded(["norm", "vector"]), levels)
    assert_allclose(encoded(["vector", "negative"], ",output=negative"), -levels)
    with pytest.raises(HermlError, match=r"vector \(108\), negative \(108\).*output=NAME"):
        encoded(["vector", "negative"])
    with pytest.raises(HermlError, match="no output of several values"):
        encoded(["norm"])


@pytest.mark.parametrize("side_file", ["net.data", "w" * 200])
@pytest.mark.filterwarnings("ignore:Accuracy and thresholds")
def test_a_model_refuses_a_changed_side_file_of_weights(side_file, tmp_path):
    saving = {"save_as_external_data": True, "location": side_file, "size_threshold": 0}
    file = write_mixer(tmp_path / "net.onnx", ["n", 3, 6, 6], 0, **saving)
    clips = {str(person): [pattern_frames(person, take) for take in (0, 1)] for person in (1, 2)}
    Model.fit(clips, "mean-cosine", encoder=f"{file}:{PLAIN}").save(tmp_path / "m")
    assert Model.load(tmp_path / "m").verify(*clips["1"])["same"]
    (tmp_path / side_file).write_bytes(np.ones(6, np.float32).tobytes())
    with pytest.raises(HermlError, match="not the ones that this model was fitted with"):
        Model.load(tmp_path / "m").verify(*clips["1"])
