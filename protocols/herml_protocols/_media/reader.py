"""`Reader`: from any clip to the frames that an encoder takes, for every command."""

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from .._contracts.declarations import OptionValue
from .._plugins.host import Host
from .._plugins.recipes import Choice, Recipe, parse_part, parse_spec
from .._runtime.messages import some_of
from ..hookspecs import (
    Dataset,
    Detector,
    Encoder,
    HermlError,
    ImageSet,
    Spool,
    State,
    TrainableEncoder,
    in_waves,
    require_memory,
    warn,
)
from .clips import Clip, as_clip, thinned_set
from .detection import FaceSearch
from .encoding import SETS_A_WAVE, CachedEncoder
from .faces import Framing
from .read_log import Look, ReadLog, noting_failure, tell_user
from .stills import NEARLY_AS_PROMINENT
from .tracking import Track

Defaults = Mapping[str, OptionValue]

_FOR_VIDEO = {"fps", "best_frames"}
_MOST_RIVALS = 4


def choose_detector(host: Host, defaults: Defaults) -> Choice[Detector]:
    name, given = parse_spec(host.flags.get("detector") or "auto")
    # Crops are all kept by default, but a limit that the user gives holds for every clip.
    limit = {"max_crops": given["max_frames"]} if "max_frames" in given else {}
    return host.registry.settle("detector", name, {**limit, **given}, defaults)


def choose_encoder(host: Host, defaults: Mapping[str, Defaults], usual: str) -> Choice[Encoder]:
    """`defaults` are by the encoder's name. `--size` and `--equalize` are options of `pixels`."""
    name, given = parse_part("encoder", host.flags.get("encoder") or usual)
    name, size = host.registry.find("encoder", name).name, host.flags.get("size")
    flags: dict[str, Any] = {
        "size": "x".join(map(str, size)) if isinstance(size, tuple) else size,
        "equalize": host.flags.get("equalize"),
    }
    flags = {option: value for option, value in flags.items() if value is not None}
    if flags and name != "pixels":
        raise HermlError(f"--size and --equalize belong to the pixel encoder; {name} sets its own.")
    if twice := sorted(flags.keys() & given.keys()):
        raise HermlError(f"Give {twice[0]} once: as a flag, or as the encoder's option.")
    return host.registry.settle("encoder", name, {**flags, **given}, defaults.get(name))


def recall_encoder(host: Host, stored: State) -> Choice[Encoder]:
    """A model's. Flags may change only where its files are."""
    fitted = host.registry.restore("encoder", stored)
    encoder = choose_encoder(host, {fitted.part.name: fitted.options}, fitted.part.name)
    changed = [
        f"{option.name}={fitted.options[option.name]}"
        for option in fitted.part.options
        if encoder.part is fitted.part and not option.is_path
        if encoder.options[option.name] != fitted.options[option.name]
    ]
    if encoder.part is not fitted.part or changed:
        raise HermlError(
            f"The model was fitted with --encoder {fitted.part.name}"
            f"{':' * bool(changed)}{','.join(changed)}, which it remembers. Drop the flags. "
            "To change a gallery's encoder, enrol everyone again with --replace-model."
        )
    return encoder


def recall_detector(host: Host, stored: State, cut_faces: bool) -> Choice[Detector]:
    """A model's, with the user's options. `cut_faces` is whether it was used in training."""
    if not host.flags.get("detector"):
        return host.registry.restore("detector", stored)
    was = stored["options"]
    before = was.get("finder", stored["name"])
    lasting = {name: was[name] for name in was.keys() & {"thorough", "best_frames"}}
    if before in ("haar", "yunet"):
        lasting["finder"] = before
    now = choose_detector(host, lasting)
    after = now.options.get("finder", now.part.name)
    if cut_faces and after not in (before, "none") and before != "none":
        raise HermlError(
            f"The model's faces were cut by {before}, and {after} cuts them otherwise. Drop "
            f"--detector, or fit and enrol again with {after}."
        )
    if stored["name"] == "auto" and now.options.get("thorough", False) > was["thorough"]:
        warn(
            "The model took all small pictures whole, and thorough=true cuts faces out of some, so "
            "their scores may be lower. Drop that option, or fit and enrol again with it."
        )
    return now


@dataclass(frozen=True, eq=False)
class ReadSets:
    """Those of a dataset's sets that could be read."""

    positions: list[int]
    """Where each lies in the dataset."""
    keys: list[str]
    sets: list[ImageSet]
    logs: Mapping[str, ReadLog]
    """Of every set that was tried."""

    def thinned(self, most: int) -> "ReadSets":
        """With at most so many frames a set, evenly spread. With 0, all."""
        return replace(self, sets=[thinned_set(each, most) for each in self.sets]) if most else self

    @property
    def unreadable_sets(self) -> list[str]:
        read = set(self.keys)
        return [key for key in self.logs if key not in read]

    @property
    def unreadable_files(self) -> list[str]:
        return [str(path) for log in self.logs.values() for path in log.unreadable]

    @property
    def has_images(self) -> bool:
        return any(each.frames.ndim > 2 for each in self.sets)


@dataclass(eq=False)
class Reader:
    """The settings that all commands share, and a model remembers. Weights load on first use."""

    host: Host
    detector: Choice[Detector]
    encoder: Choice[Encoder]
    normalize: bool
    features: Path | None
    """The folder whose `.npy` files stand for the clips."""

    @classmethod
    def of(
        cls,
        host: Host,
        encoders: Mapping[str, Defaults] | None = None,
        detector: Defaults | None = None,
        encoder: str = "pixels",
    ) -> "Reader":
        """By the user's flags, over a protocol's defaults."""
        features, normalize = host.flags.get("features"), host.flags.get("normalize", False)
        chosen = (
            choose_detector(host, detector or {}),
            choose_encoder(host, encoders or {}, encoder),
        )
        return cls(host, *chosen, normalize, Path(features) if features else None)

    @classmethod
    def restore(cls, host: Host, stored: State) -> "Reader":
        """The one that gave `describe`. Flags may change only its detector, and where files are."""
        if host.flags.get("normalize") and not stored["normalize"]:
            raise HermlError("The model was fitted without --normalize. Drop that flag.")
        features = host.flags.get("features") or stored["features"]
        detector = recall_detector(host, stored["detector"], stored.get("searched", False))
        chosen = detector, recall_encoder(host, stored["encoder"])
        return cls(host, *chosen, stored["normalize"], Path(features) if features else None)

    def for_method(self, recipe: Recipe) -> "Reader":
        """With the method's own encoder, if it has one."""
        if recipe.encoder is None:
            return self
        flags = self.host.flags
        if flags.get("size") or flags.get("encoder") or flags.get("equalize") is not None:
            warn(
                f"{recipe.name} has its own encoder, so --size, --equalize and --encoder do not "
                "apply to it. Give that encoder's options to the method, as NAME:key=value."
            )
        return replace(self, encoder=recipe.encoder)

    @cached_property
    def framing(self) -> Framing:
        return Framing.of(self.encoder.built)

    @cached_property
    def search(self) -> FaceSearch:
        weights = str(self.encoder.options.get("weights", ""))
        return FaceSearch.of(self.detector, self.host.registry, self.framing.crop, weights)

    @property
    def weights(self) -> str | None:
        return self.encoder.built.fingerprint

    def built_encoder(self) -> Encoder:
        """For the pipeline. A pretrained network is slow, so its vectors are worth keeping."""
        encoder = self.encoder.built
        is_pretrained = self.weights is not None and not isinstance(encoder, TrainableEncoder)
        return CachedEncoder(encoder, self.vectors_key) if is_pretrained else encoder

    def describe(self) -> dict[str, Any]:
        detector = self.detector.describe()
        if self.search.judges_crops:  # so that a model keeps the one that `auto` stood for
            detector["options"]["finder"] = self.search.name
        return {
            "detector": detector,
            "encoder": self.encoder.describe(),
            "weights": self.weights,
            "normalize": self.normalize,
        }

    @cached_property
    def frames_key(self) -> str:
        """All that decides the frames."""
        found_by = self.search.name, self.search.detector.fingerprint
        return json.dumps([self.detector.key(), found_by, vars(self.framing)])

    @cached_property
    def vectors_key(self) -> str:
        """All that decides their vectors."""
        encoder, digest = self.encoder.built, ""
        if isinstance(encoder, TrainableEncoder):
            digest = encoder.inputs_digest
        return json.dumps([self.frames_key, self.encoder.key(), self.describe(), digest])

    def with_features(self, dataset: Dataset, used: Sequence[int]) -> Dataset:
        """The dataset with its files of features as sources, if there are any."""
        if self.features is None:
            return dataset
        if self.features.is_file():
            raise HermlError(
                f"Here --features takes a folder with a file for each set, and {self.features} is "
                "one file. Put a CSV of ids beside it under the same name, and give it as DATA."
            )
        files = [self.features / f"{key}.npy" for key in dataset.keys]
        if missing := [f"{dataset.keys[i]}.npy" for i in used if not files[i].is_file()]:
            raise HermlError(f"{self.features} lacks {len(missing)} file(s): {some_of(missing)}.")
        return replace(dataset, sources=files)

    def tracks(self, clip: Clip, log: ReadLog) -> Iterator[Track]:
        count = 0
        for count, track in enumerate(clip.tracks(self.search, self.framing, log), 1):  # noqa: B007
            yield track
        if log.searched and not count and not self.search.thorough:
            log.notes.append("the detector's option thorough=true also finds close-ups")

    def dominant(self, clip: Clip, log: ReadLog) -> ImageSet | None:
        """The most prominent track's faces, if there are any."""
        leaders, count = list[Track](), 0
        for count, track in enumerate(self.tracks(clip, log), 1):  # noqa: B007
            leaders = heapq.nlargest(_MOST_RIVALS, [*leaders, track], lambda t: t.prominence)
        best = leaders[0] if leaders else None
        if best and len(best.boxes):
            log.face_width = float(np.median(best.boxes[:, 3]))
            log.is_ambiguous |= any(
                rival.prominence >= NEARLY_AS_PROMINENT * best.prominence
                and np.isin(rival.boxes[:, 0], best.boxes[:, 0]).mean() > 0.5
                for rival in leaders[1:]
            )
        if best and count > 1 and best.end:
            span = f"from {best.start:.1f} to {best.end:.1f} s"
            log.notes.append(f"it has {count} face tracks, and the dominant one is used, {span}")
        elif count > 1:
            log.notes.append(
                f"it shows several faces, and the most {self.search.subject} one is used"
            )
        return best.faces if best else None

    def read(
        self,
        dataset: Dataset,
        used: Sequence[int],
        digests: Mapping[int, str] | None = None,
        *,
        needs_faces: bool = False,
        may_be_empty: bool = False,
    ) -> ReadSets:
        """Each used set's dominant track. What is damaged is named and left out.

        Given their `digests`, decoded sets are cached.
        """
        ctx, keys, failures = self.host.ctx, dataset.keys, list[Exception]()
        self._require_room(self.outlines(dataset, used))
        with ctx.progress("Reading", len(used)) as advance:

            def read_one(position: int) -> tuple[Clip, ImageSet | None, ReadLog]:
                clip = as_clip(keys[position], dataset.sources[position])
                faces, log = None, ReadLog()
                with noting_failure(log, failures) if clip.files else nullcontext():
                    faces, log = self._read_cached(clip, (digests or {}).get(position))
                advance(1)
                return clip, faces, log

            spool, columns, logs, held = Spool(ctx), {}, {}, {}
            results = in_waves(partial(ctx.map_here, read_one), used, SETS_A_WAVE)
            for position, (clip, faces, log) in zip(used, results, strict=True):
                logs[keys[position]] = log
                if faces is None:
                    continue
                columns[position] = faces.columns
                if clip.holds(faces.frames):
                    held[position] = faces
                else:
                    spool.append(faces.frames)
        spooled = iter(spool.arrays())
        sets = [held[i] if i in held else ImageSet(next(spooled), **c) for i, c in columns.items()]
        read = ReadSets(list(columns), [keys[position] for position in columns], sets, logs)
        if failures and not sets:
            raise failures[0]
        tell_user(logs, read.unreadable_sets, not (sets or may_be_empty), needs_faces)
        return read

    def outlines(self, dataset: Dataset, used: Sequence[int]) -> list[tuple[int, int]]:
        return [as_clip(dataset.keys[i], dataset.sources[i]).outline(self.search) for i in used]

    def warn_of_idle_flags(self, read: ReadSets) -> None:
        flags = self.host.flags
        if (
            flags.get("size") or flags.get("equalize") or flags.get("encoder")
        ) and not read.has_images:
            warn("The sets are vectors already, so --size, --equalize and --encoder do nothing.")
        name, given = parse_spec(self.host.flags.get("detector") or "auto")
        idle = {name.lower(), *given} - {"auto", "none", "max_frames", "max_crops"}
        if any(log.searched or log.look not in (None, Look.TINY) for log in read.logs.values()):
            idle &= _FOR_VIDEO
        if any(log.is_video for log in read.logs.values()):
            idle -= _FOR_VIDEO
        if idle:
            what = "no video" if idle <= _FOR_VIDEO else "nothing to search for faces"
            warn(f"The data has {what}, so --detector's {some_of(sorted(idle))} does nothing.")

    def refuse_trainable(self) -> None:
        """For a command that trains nothing."""
        if isinstance(self.encoder.built, TrainableEncoder):
            name = self.encoder.part.name
            raise HermlError(f"The encoder {name} must be trained: use herml fit.")

    def check_device(self, recipe: Recipe | None = None, encodes: bool = True) -> None:
        """Let the encoder and the method's parts refuse the device, and say if none uses it."""
        if (device := self.host.ctx.device) == "cpu":
            return
        parts = list(recipe.variants()[0].parts().values()) if recipe else []
        names = [recipe.name] if recipe else []
        if encodes and not self.features:
            parts.append(self.encoder.built)
            names.append(f"the encoder {self.encoder.part.name}")
        if not [part for part in parts if hasattr(part, "runs_on") and part.runs_on(device)]:
            what = " or ".join(names) or "reading features"
            warn(f"Nothing in {what} can use the device {device}, so all runs on the CPU.")

    def _require_room(self, outlines: Sequence[tuple[int, int]]) -> None:
        count = sum(frames for frames, dimension in outlines if not dimension)
        width, height = self.framing.size
        # Colour frames are held as they are; grey ones are taken to be encoded pixel by pixel.
        size = count * width * height * (3 if self.framing.colour else 9)
        what = f"{count:,} frames of {width}x{height}"
        require_memory(self.host.ctx, size, what, "Use a smaller --size", spooled=True)

    def _read_cached(self, clip: Clip, digest: str | None) -> tuple[ImageSet | None, ReadLog]:
        def read() -> State:
            faces = self.dominant(clip, log := ReadLog())
            # By position, so that the entry stays true when the data moves.
            unreadable = list(map(clip.files.index, log.unreadable))
            found = None if faces is None else {"frames": faces.frames, **faces.columns}
            return {"log": {**vars(log), "unreadable": unreadable}, "faces": found}

        keep = digest and clip.files
        state = self.host.ctx.cached(f"{digest}{self.frames_key}", read) if keep else read()
        log = ReadLog(**state["log"])
        log.unreadable = [clip.files[position] for position in state["log"]["unreadable"]]
        return ImageSet(**state["faces"]) if state["faces"] else None, log
