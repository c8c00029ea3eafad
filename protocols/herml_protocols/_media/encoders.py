"""The built-in encoders: pixels, any ONNX network, SFace and dlib's ResNet."""

import re
import threading
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.extras import onnx_session, require_extra, with_onnx_metadata
from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Context, Encoder, Floats, HermlError
from .faces import LOOSE_MARGIN, NARROW_ASPECT, similarity_to_template
from .opencv import opencv_network
from .weights import DLIB, SFACE, YUNET, fingerprint
from .yunet import YuNetDetector

_LONGEST_SIDE = 4096

CROP_KEY = "herml.crop"
FIRST_VECTOR = "first-vector"  # as the option `output`: the first that has several values
_EXPORT_KEY = "herml.export"  # the first exports lack it
# An ONNX file's metadata and the places of its side files are key-value entries, which protobuf
# writes as field 1 and field 2, each after its length.
_LOCATION = re.compile(rb"\x0a\x08location\x12(?:([\x01-\x7f])|([\x80-\xff])([\x01-\x7f]))")

_BATCH = 16
_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
_ONCE_THE_DEFAULT = "127.5"  # so older models hold it even for a uint8 input
_USUAL_SCALINGS = (
    "mean=127.5,std=127.5 for -1 to 1, as in ArcFace and most face networks; mean=0,std=255 for "
    "0 to 1; mean=0,std=1 for plain levels; and ImageNet's "
    "mean=123.675+116.28+103.53,std=58.395+57.12+57.375"
)


def parse_size(text: str) -> tuple[int, int]:
    """`WxH` as (width, height)."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)
    if not match or not all(1 <= int(side) <= _LONGEST_SIDE for side in match.groups()):
        raise HermlError(
            f"A size is WIDTHxHEIGHT, such as 20x20, with sides of 1 to {_LONGEST_SIDE}; "
            f"not {text!r}."
        )
    return int(match[1]), int(match[2])


class PixelEncoder(Encoder):
    def __init__(self, size: str, equalize: bool) -> None:
        self.size = parse_size(size)
        self.output_size, self._equalize = self.size[0] * self.size[1], equalize

    def encode(self, frames: Array, ctx: Context) -> Array:
        levels = frames.reshape(len(frames), -1)
        return _equalized(levels) if self._equalize else levels


def _equalized(levels: Array) -> Floats:
    """Each pixel as the share of its frame's pixels at or below its level.

    Pillow's `ImageOps.equalize` is made for large images: it turns a third of a 20x20 face white.
    """
    bins = levels + 256 * np.arange(len(levels))[:, None]
    counts = np.bincount(bins.ravel(), minlength=256 * len(levels)).reshape(-1, 256)
    shares: Floats = counts.cumsum(axis=1).ravel()[bins] / levels.shape[1]
    return shares


def side_files(model: Path) -> list[Path]:
    """The files in which the model keeps weights of its own."""
    content, names = model.read_bytes(), set()
    for match in _LOCATION.finditer(content):
        length = ord(match[1]) if match[1] else ord(match[2]) - 128 + 128 * ord(match[3])
        names.add(content[match.end() : match.end() + length].decode(errors="surrogateescape"))
    return [path for name in sorted(names) if (path := model.parent / name).is_file()]


def with_crop(model: bytes, crop: str) -> bytes:
    """The model, marked with the crop that it takes."""
    return with_onnx_metadata(model, {CROP_KEY: crop, _EXPORT_KEY: "2"})


def recorded_scaling(session: Any) -> dict[str, str]:
    """The `mean` and `std` that the file of an ONNX Runtime session gives, or "" for each."""
    metadata = session.get_modelmeta().custom_metadata_map
    # The first exports were all run with 127.5. The very first are known only by their shapes.
    ends = [(end.name, end.shape[1:]) for end in (*session.get_inputs(), *session.get_outputs())]
    is_ours = CROP_KEY in metadata or ends == [("images", [3, 55, 47]), ("features", [160])]
    unstated = "127.5" if is_ours and _EXPORT_KEY not in metadata else ""
    return {name: metadata.get(f"herml.{name}", unstated) for name in ("mean", "std")}


class OnnxEncoder(Encoder):
    """The input is (level - mean) / std. One output, flattened, is the frame's vector."""

    def __init__(
        self,
        model: str,
        size: str,
        order: str,
        mean: str,
        std: str,
        crop: str,
        output: str,
        mirror: bool = False,
    ) -> None:
        if not Path(model).is_file():
            raise HermlError(
                f"The onnx encoder needs model=FILE; there is no file {model!r}. If it has moved, "
                "give its new path as --encoder."
            )
        self._session_on = cache(partial(onnx_session, model))
        self._model, self._session = model, self._session_on("cpu")
        sides = side_files(Path(model))
        self.fingerprint = fingerprint([Path(model)]) + (f"+{fingerprint(sides)}" if sides else "")

        inputs = self._session.get_inputs()
        self._type = _TYPES.get(inputs[0].type[len("tensor(") : -1]) if inputs else None
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or self._type is None:
            raise self._no_images()
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        self._input, self._fixed_batch = inputs[0].name, shape[0]
        names = [each.name for each in self._session.get_outputs()]
        sizes = [np.size(each) // (shape[0] or 1) for each in self._find_layout(shape, size)]
        self._output = self._choose_output(output, names, sizes)
        self.output_size = sizes[names.index(self._output)]
        self._bgr, self._mirror = order == "bgr", mirror
        recorded = recorded_scaling(self._session)
        self._mean = self._per_channel("mean", mean or recorded["mean"])
        self._std = self._per_channel("std", std or recorded["std"])
        if not self._std.all():
            raise HermlError("Option std must not be 0.")

        # The five-point template is defined for two shapes alone.
        usual = "aligned" if self.size[0] / self.size[1] in (1, NARROW_ASPECT) else "any"
        marked = self._session.get_modelmeta().custom_metadata_map.get(CROP_KEY, usual)
        self.face_crop = marked if crop == "auto" else crop

    def _no_images(self) -> HermlError:
        takes = ", ".join(f"{each.type} {each.shape}" for each in self._session.get_inputs())
        return HermlError(
            f"{self._model} must take one batch of grey or colour images; it takes {takes}."
        )

    def _find_layout(self, shape: list[int | None], size: str) -> list[Array]:
        """Take the first layout that the network accepts, and give its outputs for a blank."""
        layouts = [(axis, n) for n in (3, 1) for axis in (1, 3) if shape[axis] in (n, None)]
        failures = []
        for axis, channels in sorted(layouts, key=lambda layout: shape[layout[0]] is None):
            height, width = shape[2:] if axis == 1 else shape[1:3]
            if size:
                width, height = parse_size(size)
            if not (width and height):
                failures.append(
                    HermlError(
                        f"{self._model} does not fix its input size. Add the option size=WxH."
                    )
                )
                continue
            self.size, self.colour, self._channel_axis = (width, height), channels == 3, axis
            try:
                return self._run(np.zeros((1, height, width, channels)), None, "cpu")
            except HermlError as error:
                failures.append(error)
        raise failures[0] if failures else self._no_images()

    def _choose_output(self, wanted: str, names: list[str], widths: list[int]) -> str:
        listing = ", ".join(f"{name} ({width})" for name, width in zip(names, widths, strict=True))
        by_number = {str(number): name for number, name in enumerate(names)}
        vectors = [name for name, width in zip(names, widths, strict=True) if width > 1]
        if wanted in names or wanted in by_number:
            return wanted if wanted in names else by_number[wanted]
        if wanted not in ("", FIRST_VECTOR) or not vectors:
            what = f"output {wanted!r}" if wanted else "output of several values"
            raise HermlError(f"{self._model} has no {what}. Its outputs and widths: {listing}.")
        if len(vectors) > 1 and not wanted:
            raise HermlError(
                f"{self._model} has several outputs: {listing}. Name the embedding with the option "
                "output=NAME."
            )
        return vectors[0]

    def _per_channel(self, name: str, text: str) -> Array:
        neutral = np.array([name == "std"], dtype=np.float32)
        if self._type is np.uint8 and text in ("", _ONCE_THE_DEFAULT):
            return neutral
        if not text:
            raise HermlError(
                f"{self._model} does not say how its input is scaled. Take the values from its "
                f"documentation, and give --encoder {self._model}:mean=M,std=S. The usual ones are "
                f"{_USUAL_SCALINGS}."
            )
        try:
            values = np.array(text.split("+"), dtype=np.float32)
        except ValueError:
            values = np.empty(0, dtype=np.float32)
        if len(values) not in (1, 3 if self.colour else 1) or not np.isfinite(values).all():
            raise HermlError(
                f"Option {name} is one number, or one for each channel joined by +; not {text!r}."
            )
        if self._type is np.uint8 and (values != neutral).any():
            raise HermlError(f"{self._model} takes uint8 levels as they are: drop option {name}.")
        return values

    def runs_on(self, device: str) -> bool:
        return self._session_on(device) is not None

    def encode(self, frames: Array, ctx: Context) -> Array:
        step, device = self._fixed_batch or _BATCH, ctx.device
        starts = range(0, len(frames), step)
        views = [frames, frames[:, :, ::-1]] if self._mirror else [frames]
        found = [np.vstack([self._vectors(v[i : i + step], device) for i in starts]) for v in views]
        vectors: Array = np.sum(found, axis=0)
        return vectors

    def _vectors(self, frames: Array, device: str) -> Array:
        raise_if_cancelled()
        images = frames if self.colour else frames[..., None]
        scaled = ((images[..., ::-1] if self._bgr else images) - self._mean) / self._std
        (output,) = self._run(scaled, [self._output], device)
        vectors = np.reshape(output, (self._fixed_batch or len(frames), -1))[: len(frames)]
        return vectors.astype(np.promote_types(vectors.dtype, np.float32))

    def _run(self, images: Array, outputs: list[str] | None, device: str) -> list[Array]:
        session = self._session_on(device)
        batch = np.moveaxis(images, 3, self._channel_axis).astype(self._type)
        batch = np.resize(batch, (self._fixed_batch or len(batch), *batch.shape[1:]))
        try:
            return list(session.run(outputs, {self._input: batch}))
        except Exception as error:  # its errors share no other base
            raise HermlError(f"{self._model} failed on frames of {self.size}: {error}") from None


class SFaceEncoder(Encoder):
    """OpenCV's SFace. With `crop=any`, it aligns each crop itself, and so sees black margins."""

    size = (112, 112)
    colour = True
    cosine_threshold = 0.363  # as OpenCV publishes it, for LFW
    _BORDER = 40  # YuNet misses a face that fills the image

    def __init__(self, weights: str, crop: str, unit_length: bool = False) -> None:
        self._cv2 = cv2 = require_extra("cv2", "video", "SFace")
        paths = [SFACE.find(weights)]
        # Not by `FaceRecognizerSF`, which takes only a path in OpenCV 4.9.
        self._network = opencv_network(cv2, paths[0], cv2.dnn.readNetFromONNX)
        self._unit_length = unit_length
        self.face_crop, self._landmarks = crop, None
        if crop == "any":
            paths.append(YUNET.find(weights))
            self._landmarks = YuNetDetector(
                smallest=0, thorough=False, confidence=0.5, weights=weights
            )
        self.fingerprint = fingerprint(paths)

    def encode(self, frames: Array, ctx: Context) -> Array:
        vectors = np.array([self._encode_one(frame) for frame in frames])
        if not self._unit_length:
            return vectors
        units: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return units

    def _encode_one(self, frame: Array) -> Array:
        raise_if_cancelled()
        if self._landmarks:
            padded = np.pad(frame, ((self._BORDER,) * 2, (self._BORDER,) * 2, (0, 0)))
            faces = self._landmarks.find_quickly(padded)
            face = max(faces, key=lambda face: face.area, default=None)
            if face and face.landmarks is not None:
                frame = self._cv2.warpAffine(
                    padded, similarity_to_template(face.landmarks), self.size
                )
        network = self._network.loaded
        network.setInput(self._cv2.dnn.blobFromImage(np.ascontiguousarray(frame), 1, self.size))
        return np.array(network.forward()).ravel()


class DlibEncoder(Encoder):
    """Davis King's ResNet. It cuts its own crop, wider than the face, by its own five landmarks."""

    colour = True
    cosine_threshold = 0.925  # by benchmarks/lfw_threshold.py
    _FACE_SIDE = 150

    def __init__(self, weights: str, crop: str) -> None:
        dlib = require_extra("dlib", "dlib", "The dlib encoder")
        paths = [each.find(weights) for each in DLIB]
        try:
            self._landmarks = dlib.shape_predictor(str(paths[0]))
            self._network = dlib.face_recognition_model_v1(str(paths[1]))
        except RuntimeError:
            raise HermlError(f"dlib cannot load the weights in {paths[0].parent}.") from None
        self._lock = threading.Lock()  # the network keeps its activations in itself
        self.face_crop, self.fingerprint = crop, fingerprint(paths)
        border = round(LOOSE_MARGIN * self._FACE_SIDE) if crop == "loose" else 0
        self.size = (self._FACE_SIDE + 2 * border,) * 2
        self._box = dlib.rectangle(border, border, *(border + self._FACE_SIDE - 1,) * 2)

    def encode(self, frames: Array, ctx: Context) -> Array:
        return np.array([self._encode_one(frame) for frame in frames])

    def _encode_one(self, frame: Array) -> Array:
        raise_if_cancelled()
        with self._lock:
            landmarks = self._landmarks(frame, self._box)
            return np.array(self._network.compute_face_descriptor(frame, landmarks))
