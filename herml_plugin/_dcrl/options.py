"""What the encoder tells the trainer. The catalogue explains each option."""

from dataclasses import dataclass
from functools import cached_property

from .stills import digest_stills


@dataclass(frozen=True, eq=False)
class Options:
    scheme: str
    pretrain_epochs: int
    epochs: int
    final_epochs: int
    patience: int
    rate: float
    set_weight: float
    affinity: str
    stills: str
    device: str

    size = (47, 55)
    colour = True

    @cached_property
    def inputs_digest(self) -> str:
        return digest_stills(self.stills) if self.stills else ""
