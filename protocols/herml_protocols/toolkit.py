"""Readers and builders for plugins: of data, of splits, and of the plans that protocols give.

Import it from the module of a part, not from that of the hooks, since it loads Pillow.
"""

from ._contracts.plans import Loader, Source
from ._datasets.matlab import MatlabCells
from ._datasets.own import read_own_data
from ._datasets.splits import plan_of_listed_pairs, plan_of_pairs, plan_of_roles, read_roles
from ._media.files import entries, images_in
from ._media.loaders import read_images

__all__ = [
    "Loader",
    "MatlabCells",
    "Source",
    "entries",
    "images_in",
    "plan_of_listed_pairs",
    "plan_of_pairs",
    "plan_of_roles",
    "read_images",
    "read_own_data",
    "read_roles",
]
