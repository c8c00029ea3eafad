"""How sets become vectors: the settings that all commands share, and that a model remembers."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.declarations import OptionValue
from .._plugins.recipes import Choice, Recipe
from .._plugins.registry import Registry
from .._plugins.specs import parse_spec
from .._runtime.messages import some_of
from .._runtime.store import digest_state
from ..hookspecs import (
    Array,
    Context,
    Dataset,
    Encoder,
    HermlError,
    Sets,
    Spool,
    Supervision,
    TrainableEncoder,
    in_waves,
    warn,
)
from .clips import ClipReader
from .dataset_frames import SETS_A_WAVE
from .detectors import Detector

_CROPS = ("any", "aligned", "loose")
_ONNX_FILE = re.compile(r"((?![\w-]+:\w+=).+?\.onnx)(:.*)?", re.I)  # and not NAME:key=FILE.onnx


@dataclass(frozen=True)
class Reading:
    detector: Choice[Detector]
    encoder: Choice[Encoder]
    normalize: bool
    asked: frozenset[str] = frozenset()
    """The detector and those of its options that the user named."""

    @property
    def crop(self) -> str:
        crop: str = getattr(self.encoder.built, "face_crop", "any")
        if crop not in _CROPS:
            raise HermlError(f"An encoder's crop must be one of {some_of(_CROPS)}, not {crop!r}.")
        return crop

    @property
    def suited_detector(self) -> Detector:
        """The one that `auto` stands for with this encoder."""
        return self.detector.built.suited_to(
            self.crop, str(self.encoder.options.get("weights", ""))
        )

    def reader(self) -> ClipReader:
        detector, encoder = self.suited_detector, self.encoder.built
        framing = encoder.size, encoder.colour, self.crop
        key = json.dumps([self.detector.key(), detector.name, detector.fingerprint, framing])
        return ClipReader(detector, *framing, key, self.asked)

    def describe(self) -> dict[str, Any]:
        detector = self.detector.describe()
        if "finder" in detector["options"]:  # so that a model keeps the one that it was fitted with
            detector["options"]["finder"] = self.suited_detector.name
        return {
            "detector": detector,
            "encoder": self.encoder.describe(),
            "weights": getattr(self.encoder.built, "fingerprint", None),
            "normalize": self.normalize,
        }

    def key(self) -> str:
        inputs = getattr(self.encoder.built, "inputs_digest", "")
        return json.dumps([self.describe(), self.encoder.key(), self.reader().key, inputs])

    def check(self, supervision: Supervision) -> None:
        """Let an encoder that learns refuse these training sets, before any frame is read."""
        if check := getattr(self.encoder.built, "check", None):
            check(supervision)
            self.key()  # reads whatever else it learns from

    def fit_encoder(
        self, arrays: Sequence[Array], supervision: Supervision, ctx: Context
    ) -> Encoder:
        """The encoder, fitted on these training sets if it is one that learns."""
        encoder = self.encoder.built
        return (
            encoder.fit(arrays, supervision, ctx)
            if isinstance(encoder, TrainableEncoder)
            else encoder
        )

    def encode(
        self,
        arrays: Sequence[Array],
        keys: Sequence[str],
        ctx: Context,
        fitted: Encoder | None = None,
    ) -> Sets:
        """The sets' vectors, by the chosen encoder or by a `fitted` one of its kind."""
        encoder, spool = fitted or self.encoder.built, Spool(ctx)
        if not self.normalize and all(array.ndim <= 2 for array in arrays):
            return Sets(arrays, keys)
        with ctx.progress("Encoding", len(arrays)) as advance:

            def encode_one(position: int) -> Array:
                frames = arrays[position]
                is_images = frames.ndim > 2 and frames.size > 0
                vectors = self._vectors(encoder, frames, ctx) if is_images else frames
                checked = Sets([vectors], [keys[position]])
                advance(1)
                return _unit_frames(checked[0]) if self.normalize else np.asarray(vectors)

            positions = range(len(arrays))
            for vectors in in_waves(partial(ctx.map_here, encode_one), positions, SETS_A_WAVE):
                spool.append(vectors)
        return Sets(spool.arrays(), keys)

    def _vectors(self, encoder: Encoder, frames: Array, ctx: Context) -> Array:
        if not hasattr(encoder, "fingerprint") or isinstance(encoder, TrainableEncoder):
            return encoder.encode(frames, ctx)
        # A pretrained network is slow, so each set's vectors are worth keeping.
        key = digest_state({"frames": frames, "reading": self.key()})
        vectors: Array = ctx.cached(key, lambda: {"of": encoder.encode(frames, ctx)})["of"]
        return vectors


@dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    """The flags as the user gave them; None where they gave none."""

    size: str | tuple[int, int] | None = None
    equalize: bool | None = None
    detector: str | None = None
    encoder: str | None = None
    features: str | Path | None = None
    normalize: bool = False

    def settle(
        self,
        registry: Registry,
        pixel_defaults: Mapping[str, OptionValue] | None = None,
        detector_defaults: Mapping[str, OptionValue] | None = None,
    ) -> Reading:
        encoder = self._encoder(registry, {"name": "pixels", "options": pixel_defaults or {}})
        name, given = parse_spec(self.detector or "auto")
        asked = frozenset({*given, name.lower()} - {"auto", "none"})
        return Reading(
            self._detector(registry, detector_defaults or {}), encoder, self.normalize, asked
        )

    def recall(self, registry: Registry, stored: Mapping[str, Any]) -> Reading:
        """What `Reading.describe` gave. Flags may change only its detector, and where files are."""
        fitted = registry.restore("encoder", stored["encoder"])
        encoder = self._encoder(registry, fitted.describe())
        changed = [
            f"{option.name}={fitted.options[option.name]}"
            for option in fitted.part.options
            if not option.is_path
            and encoder.options.get(option.name) != fitted.options[option.name]
        ]
        if encoder.part is not fitted.part or changed:
            raise HermlError(
                f"The model was fitted with --encoder {fitted.part.name}"
                f"{':' * bool(changed)}{','.join(changed)}, which it remembers. Drop the flags."
            )
        if self.normalize and not stored["normalize"]:
            raise HermlError("The model was fitted without --normalize. Drop that flag.")
        was = registry.restore("detector", stored["detector"])
        if not self.detector:
            return Reading(was, encoder, stored["normalize"])
        kept = {name: was.options[name] for name in ("finder", "thorough") if name in was.options}
        now = self._detector(registry, kept)
        before, after = (each.options.get("finder", each.part.name) for each in (was, now))
        if before != after and not {before, after} & {"none", "auto"}:
            warn(
                f"The model was fitted on faces cut by {before}, and {after} cuts them "
                f"otherwise, so scores will be lower. Drop --detector, or fit with {after}."
            )
        return Reading(now, encoder, stored["normalize"])

    def _detector(
        self, registry: Registry, defaults: Mapping[str, OptionValue]
    ) -> Choice[Detector]:
        """The flag, laid over those of the `defaults` that its detector has."""
        name, given = parse_spec(self.detector or "auto")
        part = registry.find("detector", name)
        known = {o.name: defaults[o.name] for o in part.options if o.name in defaults}
        # Crops are kept whole by default, but a limit that the user gives holds for every clip.
        limit = {"max_crops": given["max_frames"]} if "max_frames" in given else {}
        return Choice("detector", part, part.settle({**known, **limit, **given}))

    def _encoder(self, registry: Registry, default: Mapping[str, Any]) -> Choice[Encoder]:
        """The flags, laid over the `default` encoder's description."""
        spec = self.encoder or default["name"]
        if file := _ONNX_FILE.fullmatch(spec):
            name, options = "onnx", {**parse_spec(file[2] or "")[1], "model": file[1]}
        else:
            name, options = parse_spec(spec)
        part = registry.find("encoder", name)
        defaults = default["options"] if part.name == default["name"] else {}
        size = "x".join(map(str, self.size)) if isinstance(self.size, tuple) else self.size
        flags = {k: v for k, v in (("size", size), ("equalize", self.equalize)) if v is not None}
        if part.name == "pixels":
            if twice := sorted(flags.keys() & options.keys()):
                raise HermlError(f"Give {twice[0]} once: as a flag, or as the encoder's option.")
            return Choice("encoder", part, part.settle({**defaults, **flags, **options}))
        if flags:
            raise HermlError(
                f"--size and --equalize belong to the pixel encoder; {part.name} sets its own."
            )
        return Choice("encoder", part, part.settle({**defaults, **options}))

    def apply_features(self, dataset: Dataset, used: Sequence[int]) -> Dataset:
        """The dataset with `--features` files as its sources, if there are any."""
        if self.features is None:
            return dataset
        files = [Path(self.features, f"{key}.npy") for key in dataset.keys]
        if missing := [f"{dataset.keys[i]}.npy" for i in used if not files[i].is_file()]:
            raise HermlError(f"{self.features} lacks {len(missing)} file(s): {some_of(missing)}.")
        return replace(dataset, sources=files)

    def warn_if_overruled(self, recipe: Recipe) -> None:
        if recipe.encoder and (self.size or self.equalize is not None or self.encoder):
            warn(
                f"{recipe.name} has its own encoder, so --size, --equalize and --encoder do not "
                "apply to it. Give that encoder's options to the method, as NAME:key=value."
            )

    def warn_if_idle(self, arrays: Sequence[Array]) -> None:
        if (self.size or self.equalize or self.encoder) and all(a.ndim == 2 for a in arrays):
            warn("The sets are vectors already, so --size, --equalize and --encoder do nothing.")


def _unit_frames(frames: Array) -> Array:
    lengths = np.linalg.norm(frames, axis=1, keepdims=True)
    units: Array = frames / np.where(lengths > 0, lengths, 1.0)
    return units
