"""The network of the supplement's Table 1, after a fixed normalisation of local contrast."""

from io import BytesIO
from threading import Lock

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

HEIGHT, WIDTH, FEATURES = 55, 47, 160
_BLUR = 5.0  # pixels
# Added to the local variance, so that flat regions do not become noise. Levels run from -1 to 1.
CONTRAST_FLOOR = 1e-3
_EXPORTING = Lock()  # the exporter keeps global state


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
