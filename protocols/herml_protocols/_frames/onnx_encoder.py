"""An encoder that runs any ONNX network of one image input."""

from pathlib import Path

import numpy as np

from .._contracts.extras import require_extra
from ..hookspecs import Array, Context, HermlError
from .pixels import parse_size
from .weights import fingerprint

_BATCH = 16


class OnnxEncoder:
    """The input is (level - mean) / std. The first output, flattened, is the frame's vector."""

    def __init__(self, model: str, size: str, order: str, mean: str, std: str) -> None:
        runtime = require_extra("onnxruntime", "onnx", "The onnx encoder")
        if not Path(model).is_file():
            raise HermlError(f"The onnx encoder needs model=FILE; there is no file {model!r}.")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the host spreads sets over the cores
        options.log_severity_level = 4  # faults are raised, and need not be logged too
        try:
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            raise HermlError(f"Cannot load {model}: {error}") from None
        self._model, self.fingerprint = model, fingerprint([Path(model)])

        inputs = self._session.get_inputs()
        shape = [side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape]
        self._channels_first = len(shape) == 4 and shape[1] in (1, 3)
        if len(inputs) != 1 or len(shape) != 4 or not (self._channels_first or shape[3] in (1, 3)):
            raise HermlError(
                f"{model} must take one batch of grey or colour images; it takes "
                f"{[each.shape for each in inputs]}."
            )
        channels, height, width = shape[1:] if self._channels_first else (shape[3], *shape[1:3])
        if size:
            self.size = parse_size(size)
        elif width and height:
            self.size = width, height
        else:
            raise HermlError(f"{model} does not fix its input size. Add the option size=WxH.")
        self.colour = channels == 3
        self._input, self._fixed_batch, self._bgr = inputs[0].name, shape[0], order == "bgr"
        self._mean, self._std = self._per_channel("mean", mean), self._per_channel("std", std)
        if not self._std.all():
            raise HermlError("Option std must not be 0.")

    def _per_channel(self, name: str, text: str) -> Array:
        try:
            values = np.array(text.split("+"), dtype=np.float32)
        except ValueError:
            values = np.empty(0, dtype=np.float32)
        if len(values) not in (1, 3 if self.colour else 1) or not np.isfinite(values).all():
            raise HermlError(
                f"Option {name} is one number, or one for each channel joined by +; not {text!r}."
            )
        return values

    def encode(self, frames: Array, ctx: Context) -> Array:
        step = self._fixed_batch or _BATCH
        return np.vstack([self._run(frames[i : i + step]) for i in range(0, len(frames), step)])

    def _run(self, frames: Array) -> Array:
        images = frames if self.colour else frames[..., None]
        batch = ((images[..., ::-1] if self._bgr else images) - self._mean) / self._std
        if self._channels_first:
            batch = batch.transpose(0, 3, 1, 2)
        batch = np.resize(batch, (self._fixed_batch or len(batch), *batch.shape[1:]))
        try:
            output = self._session.run(None, {self._input: batch})[0]
        except Exception as error:
            raise HermlError(f"{self._model} failed on frames of {self.size}: {error}") from None
        return np.reshape(output, (len(batch), -1))[: len(frames)]
