"""The contract suite behind `testing.check_method`."""
