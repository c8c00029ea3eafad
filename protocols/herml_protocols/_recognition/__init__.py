"""Naming the people in new clips: models, galleries and their thresholds."""
