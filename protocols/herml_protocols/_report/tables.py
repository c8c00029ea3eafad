"""The results as a table of text, and as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._formats.csv_files import as_csv
from .differences import Difference
from .entries import Column, Entry, columns_of, headline_columns

_NAMES = {"accuracy": "Accuracy", "auc": "AUC", "eer": "EER"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "\u00b1": r"$\pm$",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[Cell]
    published: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    lines: list[Line]


def measure_name(measure: str) -> str:
    return _NAMES.get(measure) or re.sub(r"^rank(?=\d)", "Rank-", measure).replace(
        "tar@far=", "TAR at FAR "
    )


def results_tables(entries: Sequence[Entry]) -> list[Table]:
    """One table of all columns or, where that would be too wide, one for each measure."""
    columns = columns_of(entries)
    if len({name for name, _ in columns}) == 1:
        return [_table(entries, columns)]
    measures = dict.fromkeys(measure for _, measure in headline_columns(entries) + columns)
    return [_table(entries, [c for c in columns if c[1] == measure]) for measure in measures]


def _table(entries: Sequence[Entry], columns: list[Column]) -> Table:
    rates = [{e: _rate(e.rows[column]) for e in entries if column in e.rows} for column in columns]
    lines = []
    for entry in [entry for entry in entries if any(entry in found for found in rates)]:
        cells = []
        for column, found in zip(columns, rates, strict=True):
            rivals = [rate for each, rate in found.items() if each.run.shares_data_with(entry.run)]
            # Where a stored row does not say, only the EER counts errors.
            is_error = entry.rows.get(column, {}).get("lower_is_better", column[1] == "eer")
            best = (min if is_error else max)(rivals, default=None)
            text = _text(entry.rows[column]) if entry in found else ""
            cells.append(Cell(text, len(rivals) > 1 and found.get(entry) == best))
        lines.append(Line(entry.label, cells))
        if theirs := {
            c: f"{100 * rate:.1f}" for c, rate in entry.published.items() if c in columns
        }:
            cells = [Cell(theirs.get(column, "")) for column in columns]
            lines.append(Line(f"{entry.label} (published)", cells, published=True))
    pooled = {c for entry in entries for c, row in entry.rows.items() if "pooled" in row}
    names = [measure_name(c[1]) + " (pooled)" * (c in pooled) for c in columns]
    if len({name for name, _ in columns}) == 1:
        return Table([f"{columns[0][0]} (%)", *names], lines)
    return Table([f"{names[0]} (%)", *(name for name, _ in columns)], lines)


def _rate(row: dict[str, Any]) -> float:
    return round(float(row.get("pooled", row["mean"])), 12)


def _text(row: dict[str, Any]) -> str:
    text = f"{100 * _rate(row):.1f}"
    if "pooled" in row or row["std"] is None:
        return text
    text += f" \u00b1 {100 * row['std']:.1f}"
    return text + f" (SE {100 * row['sem']:.2f})" if row["measure"] == "accuracy" else text


def table_files(entries: Sequence[Entry], differences: Sequence[Difference]) -> dict[str, str]:
    tables, figures = results_tables(entries), ("mean", "std", "sem", "pooled")
    results = [
        (e.label, *column, *map(row.get, figures), len(row["folds"]), e.published.get(column))
        for e in entries
        for column, row in e.rows.items()
    ]
    intervals = [
        (d.entry.label, d.baseline.label, *d.column, d.mean, d.margin, d.basis) for d in differences
    ]
    about = ("experiment", "measure")
    return {
        "results.csv": as_csv([("method", *about, *figures, "folds", "published"), *results]),
        "results.md": "\n".join(map(_markdown, tables)),
        "results.tex": "\n".join(map(_latex, tables)),
        "differences.csv": as_csv(
            [("method", "baseline", *about, "difference", "margin95", "basis"), *intervals]
        ),
    }


def _markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    rows = [list(map(plain, table.header)), ["---", *["---:"] * (len(table.header) - 1)]]
    rows += [
        [plain(line.label), *(f"**{c.text}**" if c.best else c.text for c in line.cells)]
        for line in table.lines
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(table: Table) -> str:
    def row(cells: list[Cell]) -> str:
        texts = [" ".join(cell.text.split()).translate(str.maketrans(_LATEX)) for cell in cells]
        marked = [rf"\textbf{{{t}}}" if c.best else t for t, c in zip(texts, cells, strict=True)]
        return " & ".join(marked) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\hline",
        row(list(map(Cell, table.header))),
        r"\hline",
        *(row([Cell(line.label), *line.cells]) for line in table.lines),
        r"\hline",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
