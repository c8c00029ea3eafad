"""Matchers: scores between probes and templates."""
