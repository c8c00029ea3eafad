"""Frames drawn at random from the training sets."""

import numpy as np

from herml_protocols.hookspecs import Floats, Indices, Ragged, SetModels

from .._matchers.vectors import squared_lengths


def draw_frames(frames: Ragged, sets: Indices, random: np.random.Generator) -> Indices:
    """One frame of each of these sets, as a row of `frames.values`."""
    rows: Indices = frames.starts[sets] + random.integers(frames.lengths[sets])
    return rows


def draw_sets(frames: Ragged, count: int, random: np.random.Generator) -> Indices:
    """(count, 2) sets, each as likely as it is long, so that all frames are equally likely."""
    return random.choice(len(frames), (count, 2), p=frames.lengths / frames.lengths.sum())


def sampled_distances(models: SetModels, count: int, seed: int) -> Floats:
    """The squared distances of random pairs of frames."""
    frames, random = models.floats("frames"), np.random.default_rng(seed)
    first, second = draw_frames(frames, draw_sets(frames, count, random), random).T
    return squared_lengths(frames.values[first] - frames.values[second])
