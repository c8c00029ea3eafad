"""A `Ragged` as compiled code takes it."""

from typing import NamedTuple

from herml_protocols.hookspecs import Floats, Indices, Ragged

from .jit import compiled


class Packed(NamedTuple):
    values: Floats
    starts: Indices
    lengths: Indices


def packed(items: Ragged) -> Packed:
    return Packed(items.values, items.starts, items.lengths)


@compiled()
def item(items: Packed, index: int) -> Floats:
    start = items.starts[index]
    return items.values[start : start + items.lengths[index]]
