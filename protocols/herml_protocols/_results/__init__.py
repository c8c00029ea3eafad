"""From scores to the results of a run, and the files that hold them."""
