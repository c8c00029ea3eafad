"""DCRL's network as an encoder. PyTorch trains it; once trained, ONNX Runtime alone runs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from herml_protocols.hookspecs import (
    Array,
    Context,
    HermlError,
    State,
    Supervision,
    TrainableEncoder,
    UnsuitedError,
    require_extra,
)

from .._common.learning import require_both_kinds
from .options import Options

_FRAMES_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class DcrlEncoder(Options, TrainableEncoder):  # type: ignore[override]
    fitted: State | None = None

    def check(self, supervision: Supervision) -> None:
        if self.scheme == "sr" and self.epochs and supervision.pairs is not None:
            raise UnsuitedError(
                "Softmax regression needs labels, and this protocol gives only pairs. Use dcrl-ge."
            )
        require_both_kinds(supervision)
        torch, *_ = (
            require_extra(name, "dcrl", "Training DCRL")
            for name in ("torch", "onnx", "onnxruntime")
        )
        if self.device == "cuda" and not torch.cuda.is_available():
            raise HermlError("PyTorch finds no CUDA device here. Drop the option device=cuda.")

    def fit(self, sets: Sequence[Array], supervision: Supervision, ctx: Context) -> "DcrlEncoder":
        if any(frames.ndim != 4 for frames in sets):
            raise UnsuitedError("DCRL learns from images, and these sets are vectors already.")
        self.check(supervision)
        from .network import as_onnx
        from .training import Trainer

        network, histories = Trainer(self, sets, supervision, ctx).train()
        curves = {}
        for stage, history in histories.items():
            curves[f"{stage} loss"] = history["losses"]
            if history["merits"][0] is not None:
                curves[f"{stage}, held-out d'"] = history["merits"][1:]
        return self.restore(
            {
                "onnx": np.frombuffer(as_onnx(network), dtype=np.uint8),
                "losses": curves,
                "chosen": {f"{stage} epochs": each["kept"] for stage, each in histories.items()},
            }
        )

    def state(self) -> State:
        if self.fitted is None:
            raise HermlError(
                "The dcrl encoder must be trained first, by `herml run` or `herml fit`."
            )
        return self.fitted

    def restore(self, state: State) -> "DcrlEncoder":
        return replace(self, fitted=state)

    def to_onnx(self) -> bytes:
        return bytes(self.state()["onnx"])

    @cached_property
    def _session(self) -> Any:
        runtime = require_extra("onnxruntime", "onnx", "A trained DCRL network")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # the host spreads sets over the cores
        return runtime.InferenceSession(self.to_onnx(), options, ["CPUExecutionProvider"])

    def encode(self, frames: Array, ctx: Context) -> Array:
        def features(some: Array) -> Any:
            images = some.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
            return self._session.run(None, {"images": images})[0]

        starts = range(0, len(frames), _FRAMES_AT_ONCE)
        return np.vstack([features(frames[start : start + _FRAMES_AT_ONCE]) for start in starts])
