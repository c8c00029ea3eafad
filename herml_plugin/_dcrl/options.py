"""What the encoder tells the trainer. The catalogue explains each option."""

from dataclasses import dataclass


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
