"""Measures, held-out scores and thresholds, for evaluation and recognition alike."""
