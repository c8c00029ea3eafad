"""A fitted model as a `BioAlgorithm`, for the pipelines of `bob.bio.base`."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from bob.bio.base.pipelines import BioAlgorithm

from ._recognition.model import Model
from ._runtime.store import load_state, save_state
from .hookspecs import Array, Floats, HermlError, SetModels, State, single_threaded_blas

__all__ = ["HermlAlgorithm"]


def _save_template(template: State, path: str) -> None:
    save_state(Path(path), template)


def _load_template(path: str) -> State:
    return load_state(Path(path))


class HermlAlgorithm(BioAlgorithm):  # type: ignore[misc]
    """Scores as `Model.similarity` does. `model` is a file from `herml fit`, of any method.

    All the samples of a template are one set. A sample is one frame or a stack of frames: feature
    vectors or, if the model was fitted on images, cropped faces, grey or in Bob's (3, h, w).
    `colour` says which, where a sample could be one colour face or three grey ones.
    """

    def __init__(self, model: str | Path, colour: bool | None = None) -> None:
        super().__init__()
        self.model = model
        self.colour = colour

    def __getstate__(self) -> dict[str, Any]:
        # Bob sends its algorithm to Dask's workers, each of which opens the file itself.
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    def _more_tags(self) -> dict[str, Any]:
        # Bob reuses any checkpoint that it finds, so each model's templates get their own names.
        return {
            "bob_enrolled_extension": f".{self._loaded._stored.id[:16]}.npz",
            "bob_enrolled_save_fn": _save_template,
            "bob_enrolled_load_fn": _load_template,
        }

    @cached_property
    def _loaded(self) -> Model:
        return Model.load(self.model)

    @single_threaded_blas()
    def create_templates(
        self, list_of_feature_sets: Sequence[Sequence[Array]], enroll: bool
    ) -> list[State | None]:
        """A probe with no valid sample gives None, which Bob counts as a failure to acquire."""
        clips = {
            position: np.concatenate([self._frames(np.asarray(sample)) for sample in samples])
            for position, samples in enumerate(list_of_feature_sets)
            if len(samples)
        }
        templates: list[State | None] = [None] * len(list_of_feature_sets)
        if clips:
            described = self._loaded._describe_clips(clips.values())
            for row, position in enumerate(clips):
                templates[position] = described[[row]].state()
        return templates

    @single_threaded_blas()
    def compare(
        self, enroll_templates: Sequence[State], probe_templates: Sequence[State]
    ) -> Floats:
        if not len(probe_templates):
            return np.empty((len(enroll_templates), 0))
        pipeline = self._loaded._pipeline
        probes, enrolled = (
            SetModels.join([pipeline.restore_models(state) for state in templates])
            for templates in (probe_templates, enroll_templates)
        )
        return pipeline.match(probes, pipeline.enroll(enrolled)).T

    def _frames(self, sample: Array) -> Array:
        if not self._loaded._reading.from_images:
            return np.atleast_2d(sample)
        colour = sample.ndim == 4 or (sample.ndim == 3 and len(sample) == 3 and self.colour)
        if colour is None:
            raise HermlError(
                f"A sample of shape {sample.shape} is one colour face or three grey ones. Give "
                "HermlAlgorithm colour=True or colour=False."
            )
        if sample.dtype.kind == "f" and sample.max() > 2:  # Bob's croppers interpolate
            sample = sample.clip(0, 255).round()
        frames = np.moveaxis(sample, -3, -1) if colour else sample
        return frames[None] if frames.ndim == 2 + colour else frames
