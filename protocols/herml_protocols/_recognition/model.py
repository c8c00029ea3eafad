"""`Model`: a method fitted on the user's clips, with all that it needs to read new ones."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from .._plugins.host import Host, Options
from .._runtime.memory import resident_within
from .._runtime.store import replacing
from .._scoring.thresholds import threshold_at
from ..hookspecs import Floats, HermlError, single_threaded_blas
from .files import read_file, write_file
from .fitted import Fitted
from .inputs import AnyClip, Data, labelled
from .training import train


class Model:
    """Made by `Model.fit` or `Model.load`. It never changes afterwards.

    A clip is a video, a photo, a folder of frames, an `.npy`, a Pillow image or a list of them, an
    `ImageSet`, or an array: (n, d) vectors, (n, height, width[, 3]) images, or one photo. The
    keywords are the command line's flags, with `progress` and `plugins` as in `run`.
    """

    def __init__(self, fitted: Fitted) -> None:
        self._fitted, self._state = fitted, fitted.state

    @classmethod
    @single_threaded_blas()
    def fit(
        cls,
        data: Data,
        method: str = "herml",
        *,
        seed: int = 0,
        cache: str | Path | None = None,
        **options: Unpack[Options],
    ) -> "Model":
        """Train on a `<person>/<clip>` tree, an `.npz`, or a dict of each person's clips.

        The folder `cache` keeps an encoder's checkpoints, so that a stopped training resumes.
        """
        host = Host.of(options, seed)
        if cache:
            host.use_cache(Path(cache))
        with resident_within(host.ctx.memory_limit):
            state = train(labelled(data), method, host)
        host.use_cache(None)
        return cls(Fitted(state, host.without_flags()))

    @classmethod
    def load(cls, path: str | Path, **options: Unpack[Options]) -> "Model":
        """Open a model file. Reading flags must agree with it, but for `detector` and paths."""
        state = read_file(Path(path), "model")
        return cls(Fitted(state, Host.of(options, state["seed"])))

    def save(self, path: str | Path) -> None:
        """Write the model, whole or not at all, to a file that only this user can read."""
        write_file(Path(path), "model", self._state)

    def export_encoder(self, path: str | Path, *, force: bool = False) -> None:
        """Write the encoder that the model trained as an ONNX file, for use as `encoder`.

        An existing file is replaced only with `force`, since galleries may depend on it.
        """
        if Path(path).suffix != ".onnx":
            raise HermlError(f"The file's name must end in .onnx, unlike {path}.")
        if os.path.lexists(path) and not force:
            raise HermlError(f"{path} exists. Choose another name, or replace it with --force.")
        content = self._fitted.encoder_as_onnx()
        with replacing(Path(path), private=True) as file:
            file.write(content)

    @property
    def summary(self) -> dict[str, Any]:
        """`method`, `encoder`, the counts of `people` and `clips`, `accuracy` and `among`.

        Accuracy is the share of training clips whose nearest other clip shows the same person,
        among so many people whom the fit had not seen. Both are None if they were not measured.
        """
        return {
            "method": self._state["method"],
            "encoder": self._state["reading"]["encoder"]["name"],
            "people": self._state["training"]["n_people"],
            "clips": self._state["training"]["n_clips"],
            "accuracy": self._state["calibration"]["accuracy"],
            "among": self._state["calibration"].get("among"),
        }

    @single_threaded_blas()
    def similarity(self, clips: Iterable[AnyClip], others: Iterable[AnyClip]) -> Floats:
        """The (clips, others) scores of the dominant tracks; higher is more alike."""
        fitted = self._fitted
        return fitted.compare(*fitted.ctx.map_here(fitted.describe_clips, [clips, others]))

    @single_threaded_blas()
    def embed(self, clips: AnyClip | Iterable[AnyClip]) -> Floats:
        """A vector for each clip's dominant track, where the method compares sets as vectors."""
        templates = self._fitted.pipeline.enroll(self._fitted.describe_clips(clips))
        if "vector" not in templates:
            raise HermlError(f"{self._state['method']} has no vector for a set. Use similarity.")
        return np.array(templates.floats("vector"))

    def verify(self, first: AnyClip, second: AnyClip, far: float | None = None) -> dict[str, Any]:
        """Whether two clips show one person: `same`, `score` and `threshold`.

        `far` is the share of different-person pairs to accept. Without it, both kinds of error
        are equally likely.
        """
        calibration = self._state["calibration"]
        threshold = calibration["equal_error"]
        if far is not None:
            what = "different-person pairs of training clips"
            threshold = threshold_at(far, calibration["impostors"], what, "Fit on more people.")
        elif threshold is None:
            raise HermlError(
                "The model has no equal-error threshold, which takes two people and two clips of "
                "one of them. Give --far, or fit on more clips."
            )
        score = float(self.similarity([first], [second])[0, 0])
        return {"same": score >= threshold, "score": score, "threshold": threshold}


def fitted_of(model: Model) -> Fitted:
    """What a gallery and the Bob adapter work with, kept off the model's public surface."""
    return model._fitted
