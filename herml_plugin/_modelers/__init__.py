"""Set modelers: each set described by itself."""
