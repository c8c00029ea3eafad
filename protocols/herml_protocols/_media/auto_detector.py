"""The default detector: YuNet for a face network, and otherwise Haar's cascade."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._plugins.media_parts import CONFIDENCE
from ..hookspecs import HermlError
from .detectors import Detector
from .haar import HaarDetector
from .weights import YUNET
from .yunet import YuNetDetector


@dataclass(eq=False, kw_only=True)
class AutoDetector(Detector):
    smallest: float
    finder: str
    _built: dict[tuple[bool, str], Detector] = field(default_factory=dict)

    def suited_to(self, crop: str, weights: str = "") -> Detector:
        with_yunet = self.finder == "yunet" or (self.finder == "auto" and crop != "any")
        folder = weights if weights and Path(weights, YUNET.name).is_file() else ""
        if (with_yunet, folder) not in self._built:
            self._built[with_yunet, folder] = self._build(with_yunet, folder)
        return self._built[with_yunet, folder]

    def _build(self, with_yunet: bool, weights: str) -> Detector:
        shared = ("fps", "max_frames", "max_crops", "thorough", "smallest")
        settings: dict[str, Any] = {name: getattr(self, name) for name in shared}
        settings["judges_crops"] = True
        if not with_yunet:
            return HaarDetector(**settings)
        try:
            return YuNetDetector(confidence=float(CONFIDENCE.default), weights=weights, **settings)
        except HermlError as error:
            return HaarDetector(shortfall=str(error), **settings)
