"""An encoder that runs any ONNX network of one image input."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from .._runtime.devices import device_of, onnx_session
from .._runtime.threads import raise_if_cancelled
from ..hookspecs import Array, Context, Encoder, HermlError
from .crops import NARROW_ASPECT
from .onnx_files import CROP_KEY, FIRST_VECTOR, recorded_scaling, side_files
from .pixels import parse_size
from .weights import fingerprint

_BATCH = 16
_TYPES = {"float": np.float32, "float16": np.float16, "double": np.float64, "uint8": np.uint8}
_ONCE_THE_DEFAULT = "127.5"  # so older models hold it even for a uint8 input
_USUAL_SCALINGS = (
    "mean=127.5,std=127.5 for -1 to 1, as in ArcFace and most face networks; mean=0,std=255 for "
    "0 to 1; mean=0,std=1 for plain levels; and ImageNet's "
    "mean=123.675+116.28+103.53,std=58.395+57.12+57.375"
)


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
        step, device = self._fixed_batch or _BATCH, device_of(ctx)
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
