"""A text file of labels, one a line."""

from pathlib import Path

from .csv_files import Row, read_text, without_decimals
from .spreadsheets import refuse_rounded, warn_of_equal_numbers


def read_labels(path: Path) -> list[str]:
    labels = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # A spreadsheet may quote a cell, and pad its row with empty ones.
        if label := without_decimals(line.strip().rstrip(",;").strip('"').strip()):
            refuse_rounded(Row(path, number, {}), label)
            labels.append(label)
    warn_of_equal_numbers(labels, path)
    return labels
