"""The network of the supplement's Table 1, and its input: frames distorted at random."""

from io import BytesIO
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample, max_pool2d, relu

from herml_protocols.hookspecs import Array

HEIGHT, WIDTH, FEATURES = 55, 47, 160
_BLUR = 5.0  # pixels
# Added to the local variance, so that flat regions do not become noise. Levels run from -1 to 1.
CONTRAST_FLOOR = 1e-3
_EXPORTING = Lock()  # the exporter keeps global state

_TURN = 0.15  # radians
_ZOOM, _STRETCH = 0.1, 0.04  # logarithms
_SHIFT = 0.12  # of half the side


def blur_matrix(size: int) -> Tensor:
    """Rows of Gaussian weights that each sum to 1."""
    places = torch.arange(size, dtype=torch.float32)
    return torch.softmax(-0.5 * ((places[:, None] - places) / _BLUR) ** 2, dim=1)


class Network(nn.Module):
    """From (n, 3, 55, 47) RGB levels between -1 and 1, to (n, 160) features."""

    down: Tensor
    across: Tensor

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        with torch.device("meta"):  # the layers' own start would draw on the global generator
            self.conv1, self.conv2 = nn.Conv2d(3, 20, 4), nn.Conv2d(20, 40, 3)
            self.conv3, self.conv4 = nn.Conv2d(40, 60, 3), nn.Conv2d(60, 80, 2)
            self.full = nn.Linear(5 * 4 * 60 + 4 * 3 * 80, FEATURES)
        self.to_empty(device="cpu")
        for name, values in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(values)
            else:
                nn.init.kaiming_normal_(values, nonlinearity="linear", generator=generator)
        self.register_buffer("down", blur_matrix(HEIGHT), persistent=False)
        self.register_buffer("across", blur_matrix(WIDTH).T.contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return relu(self.responses(images))

    def responses(self, images: Tensor) -> Tensor:
        """The features before their ReLU."""
        detail = images - self.down @ images @ self.across
        variance = self.down @ detail.square().mean(dim=1, keepdim=True) @ self.across
        maps = detail / torch.sqrt(variance + CONTRAST_FLOOR)
        maps = maps.contiguous(memory_format=torch.channels_last)
        for layer in (self.conv1, self.conv2, self.conv3):
            maps = relu(max_pool2d(layer(maps), 2))  # the two commute, and this order is cheaper
        joined = torch.cat([maps.flatten(1), relu(self.conv4(maps)).flatten(1)], dim=1)
        responses: Tensor = self.full(joined)
        return responses


def as_onnx(network: Network) -> bytes:
    """The network as an ONNX model, for any runtime since 2021."""
    file = BytesIO()
    with _EXPORTING:
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, HEIGHT, WIDTH),),
            file,  # type: ignore[arg-type]
            input_names=["images"],
            output_names=["features"],
            dynamic_axes={"images": {0: "n"}, "features": {0: "n"}},
            opset_version=13,
            dynamo=False,
        )
    return file.getvalue()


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
