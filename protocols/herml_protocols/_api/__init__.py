"""`run` and `load_sets`, the two functions that tie the lower layers together."""
