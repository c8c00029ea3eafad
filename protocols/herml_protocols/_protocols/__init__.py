"""The built-in protocols. They list sets and folds, and know no method."""
