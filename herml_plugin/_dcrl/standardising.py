"""Features kept alive: in training, each response is standardised before its ReLU.

Every unit then fires for some frames and not for others, so the features can neither die nor turn
constant. Afterwards the same scaling is folded into the last layer, and the network is Table 1's.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import relu

from herml_protocols.hookspecs import Array, Context, HermlError

from .network import Network, as_input
from .repeatable import in_threads

# In deviations. About a fifth of the units fire: covariances of sparse features match better.
_THRESHOLD = 0.7
_TINY = 1e-6
_FRAMES_A_SET = 24


def standardised(responses: Tensor) -> Tensor:
    spread = torch.sqrt(responses.var(dim=0) + _TINY**2)
    return relu((responses - responses.mean(dim=0)) / spread - _THRESHOLD)


def responses_of(network: Network, sets: Sequence[Array], ctx: Context) -> list[Tensor]:
    """For some frames of each set, evenly spread."""

    @torch.no_grad()
    def respond(frames: Array) -> Tensor:
        some = np.linspace(0, len(frames) - 1, min(len(frames), _FRAMES_A_SET)).astype(int)
        return network.responses(as_input(frames[some], network.down.device))

    return in_threads(respond, sets, ctx)


@torch.no_grad()
def settled(network: Network, responses: Tensor) -> Network:
    """A copy whose plain output is standardised on these responses."""
    spread, mean = torch.std_mean(responses, dim=0)
    if not (
        spread.isfinite().all() and spread.median() > 100 * _TINY * mean.abs().median() + _TINY
    ):
        raise HermlError(
            "DCRL's features have collapsed: they are not finite, or are the same for every "
            "frame. Lower the option rate, and check that the frames differ."
        )
    result, spread = copy.deepcopy(network), spread.clamp(min=_TINY)
    result.full.weight /= spread[:, None]
    result.full.bias.copy_((network.full.bias - mean) / spread - _THRESHOLD)
    return result
