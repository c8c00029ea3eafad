"""Readers and builders for plugins: all that the built-in protocols use besides the hooks.

Import it from the module of a part, not from that of the hooks, since it loads Pillow.
"""

from ._media.files import entries, images_in
from ._media.loaders import read_images

__all__ = ["entries", "images_in", "read_images"]
