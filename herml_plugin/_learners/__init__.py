"""Metric learners: what is learned from the training sets."""
