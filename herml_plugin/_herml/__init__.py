"""HERML's learners."""
