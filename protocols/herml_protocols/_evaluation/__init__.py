"""Methods compared on a protocol's folds, and the files that hold the results."""
