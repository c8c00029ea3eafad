"""Frames as the network's input, mirrored, turned, scaled and shifted at random."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from herml_protocols.hookspecs import Array

_TURN = 0.15  # radians
_ZOOM, _STRETCH = 0.1, 0.04  # logarithms
_SHIFT = 0.12  # of half the side


def as_input(frames: Array, device: torch.device) -> Tensor:
    """(n, height, width, 3) uint8 as (n, 3, height, width), from -1 to 1."""
    return torch.tensor(frames, device=device).permute(0, 3, 1, 2) / 127.5 - 1


def draw_warps(count: int, random: np.random.Generator) -> Array:
    """(count, 2, 3) affine maps."""
    angles = random.uniform(-_TURN, _TURN, count)
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    scales = np.exp(
        random.uniform(-_ZOOM, _ZOOM, (count, 1)) + random.uniform(-_STRETCH, _STRETCH, (count, 2))
    )
    scales[:, 0] *= random.choice([-1, 1], count)
    shifts = random.uniform(-_SHIFT, _SHIFT, (count, 2, 1))
    return np.concatenate([scales[..., None] * turns.transpose(2, 0, 1), shifts], axis=2)


def warped(images: Tensor, warps: Array) -> Tensor:
    maps = torch.tensor(warps, dtype=images.dtype, device=images.device)
    grid = affine_grid(maps, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)
