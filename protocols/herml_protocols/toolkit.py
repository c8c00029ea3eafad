"""Readers and builders for plugins: all that the built-in protocols use besides the hooks.

Import it from the module of a part, not from that of the hooks, since it loads Pillow.
"""

from ._contracts.plans import Loader, Source
from ._datasets.bob_lists import plan_of_bob_lists
from ._datasets.matlab import MatlabCells
from ._datasets.own import read_own_data
from ._datasets.splits import (
    first_folds,
    plan_of_listed_pairs,
    plan_of_pairs,
    plan_of_roles,
    read_pairs,
    read_roles,
)
from ._formats.matrices import read_matlab, read_matrix
from ._formats.tables import read_columns, read_records, read_table
from ._media.files import entries, find_below, images_in, is_video
from ._media.loaders import ImageFaces, ImageWindows, VideoWindows, Window, read_images, thinned
from ._runtime.messages import some_of

__all__ = [
    "ImageFaces",
    "ImageWindows",
    "Loader",
    "MatlabCells",
    "Source",
    "VideoWindows",
    "Window",
    "entries",
    "find_below",
    "first_folds",
    "images_in",
    "is_video",
    "plan_of_bob_lists",
    "plan_of_listed_pairs",
    "plan_of_pairs",
    "plan_of_roles",
    "read_columns",
    "read_images",
    "read_matlab",
    "read_matrix",
    "read_own_data",
    "read_pairs",
    "read_records",
    "read_roles",
    "read_table",
    "some_of",
    "thinned",
]
