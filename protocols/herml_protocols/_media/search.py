"""How faces are searched for: a detector, with the settings that the host applies around it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from .._plugins.media_parts import SAMPLING
from .._plugins.recipes import Choice
from .._plugins.registry import Registry
from ..hookspecs import Array, Detector, Face, HermlError
from .weights import YUNET
from .yunet import YuNetDetector

_FAINT = (
    0.3  # YuNet gives crops of 14 pixels 0.7 or more, and blanks, noise and objects less than this
)


class WholeFrames(Detector):
    """For clips that are cropped already. It also stands for `auto`, which is never run itself."""

    def __init__(self, **options: object) -> None:
        pass

    def find(self, image: Array) -> list[Face]:
        return [Face(0, 0, image.shape[1], image.shape[0])]


class _Unavailable(Detector):
    """Puts off the refusal, since vectors and faces that a dataset lists need no detector."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def refuse(self) -> NoReturn:
        raise HermlError(self._reason)

    def find(self, image: Array) -> list[Face]:
        self.refuse()


@dataclass(frozen=True, kw_only=True)
class FaceSearch:
    name: str
    detector: Detector
    fps: float
    max_frames: int
    best_frames: int
    max_crops: int
    subject: str
    thorough: bool
    judges_crops: bool
    """Whether pictures that look cropped are taken whole."""

    @classmethod
    def of(
        cls, choice: Choice[Detector], registry: Registry, crop: str, weights: str
    ) -> "FaceSearch":
        """For an encoder that takes this `crop`, and has its weights in that folder."""
        options: Any = choice.options
        is_auto = choice.part.name == "auto"
        if is_auto:
            choice = _finder(options, registry, crop, weights)
        try:
            detector = choice.built
        except HermlError as error:
            if not is_auto:
                raise
            detector = _Unavailable(f"Faces are found and aligned by YuNet. {error}")
        return cls(
            name=choice.part.name,
            detector=detector,
            **{name: options[name] for name in (option.name for option in SAMPLING)},
            thorough=options.get("thorough", True),
            judges_crops=is_auto,
        )

    @property
    def finds_faces(self) -> bool:
        """Asked of pictures before any is searched, which is the time to refuse."""
        if isinstance(self.detector, _Unavailable):
            self.detector.refuse()
        return not isinstance(self.detector, WholeFrames)

    def glimpses_a_face(self, image: Array) -> bool:
        """Whether a small picture may be the crop of a face, however poor. Only YuNet can tell."""
        return self._credulous is None or bool(self._credulous.find(image))

    @cached_property
    def _credulous(self) -> Detector | None:
        if isinstance(self.detector, YuNetDetector):
            return replace(self.detector, confidence=_FAINT)
        return None

    @property
    def kept_a_track(self) -> int:
        return min(self.max_frames, self.best_frames or self.max_frames)

    def crops_kept(self, count: int) -> int:
        return min(count, self.max_crops or count)


def _finder(options: Any, registry: Registry, crop: str, weights: str) -> Choice[Detector]:
    """What `auto` stands for: YuNet for a face network, and otherwise Haar's cascade."""
    if options["finder"] == "haar" or (options["finder"] == "auto" and crop == "any"):
        return registry.settle("detector", "haar", {}, options)
    beside_encoder = weights if weights and Path(weights, YUNET.name).is_file() else ""
    return registry.settle("detector", "yunet", {"weights": beside_encoder}, options)
