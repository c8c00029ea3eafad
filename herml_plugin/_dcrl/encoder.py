"""DCRL's network as an encoder. PyTorch trains it; once trained, ONNX Runtime alone runs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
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
    onnx_session,
    require_extra,
    with_onnx_metadata,
)

from .._common.learning import require_both_kinds
from .options import Options

_FRAMES_AT_ONCE = 32
_MID_LEVEL = 127.5  # the network takes levels from -1 to 1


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

        options = self if ctx.device == "cpu" else replace(self, device=ctx.device)
        network, histories = Trainer(options, sets, supervision, ctx).train()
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
        scaling = dict.fromkeys(("herml.mean", "herml.std"), str(_MID_LEVEL))
        return with_onnx_metadata(bytes(self.state()["onnx"]), scaling)

    def runs_on(self, device: str) -> bool:
        """ONNX Runtime must be able to use the device, which is best known before training."""
        runtime = require_extra("onnxruntime", "onnx", "A DCRL network")
        if "CUDAExecutionProvider" not in runtime.get_available_providers():
            raise HermlError(
                "This ONNX Runtime has no CUDAExecutionProvider. Uninstall onnxruntime and install "
                "onnxruntime-gpu, or use the device cpu: DCRL's option device=cuda still trains on "
                "the GPU."
            )
        return True

    @cached_property
    def _session_on(self) -> Callable[[str], Any]:
        return cache(partial(onnx_session, self.to_onnx()))

    def encode(self, frames: Array, ctx: Context) -> Array:
        def features(some: Array) -> Any:
            images = some.transpose(0, 3, 1, 2).astype(np.float32) / _MID_LEVEL - 1
            return self._session_on(ctx.device).run(None, {"images": images})[0]

        starts = range(0, len(frames), _FRAMES_AT_ONCE)
        return np.vstack([features(frames[start : start + _FRAMES_AT_ONCE]) for start in starts])
