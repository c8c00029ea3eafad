"""The report's tables of results, groups and timings, in Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import astuple

from .._evaluation.results import GroupErrors, Result, Timing
from .._formats.tables import as_csv
from .._runtime.messages import share_of, some_of
from ..hookspecs import HermlError
from .entries import Column, Difference, Entry, by_task, columns_of, headline_columns, title_of

_WIDEST_HEADING = 11  # characters, as in a mean with its deviation
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",  # either would belong to the end of the row before
    "\u00b1": r"$\pm$",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}

_NAMES = {"accuracy": "Accuracy", "auc": "AUC", "eer": "EER", "rank1_error": "Rank-1 error"}
_RATE_AT = re.compile(r"(tar|tpir|fnmr|fmr|fnir|fpir)@(far|fpir)=(.*)")
_MOST_DECIMALS = 6
_TIMES = {
    "training": ("Training (s)", 1),
    "enrolling": ("Enrolling (s)", 1),
    "probe": ("A probe (ms)", 1000),
}


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False
    interval: str = ""


@dataclass(frozen=True)
class Line:
    label: str
    cells: list[Cell]
    published: bool = False


@dataclass(frozen=True)
class Table:
    header: list[str]
    lines: list[Line]


def markdown(table: Table) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    rows = [list(map(plain, table.header)), ["---", *["---:"] * (len(table.header) - 1)]]
    rows += [
        [plain(line.label), *(f"**{c.text}**" if c.best else c.text for c in line.cells)]
        for line in table.lines
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def latex(table: Table) -> str:
    """Long headings are stacked, and it shrinks to the width of a column if it is still wider."""

    def marked(cell: Cell) -> str:
        return rf"\textbf{{{_escaped(cell.text)}}}" if cell.best else _escaped(cell.text)

    def row(first: str, others: Iterable[str]) -> str:
        return " & ".join([_escaped(first), *others]) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        row(table.header[0], map(_stacked, table.header[1:])),
        r"\midrule",
        *(row(line.label, map(marked, line.cells)) for line in table.lines),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _stacked(heading: str) -> str:
    lines = textwrap.wrap(heading, _WIDEST_HEADING, break_long_words=False)
    text = r" \\ ".join(map(_escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def measure_name(measure: str) -> str:
    if at := _RATE_AT.fullmatch(measure):
        return f"{at[1].upper()} at {at[2].upper()} {at[3].replace('e-0', 'e-')}"
    return _NAMES.get(measure) or re.sub(r"^rank(?=\d)", "Rank-", measure)


@dataclass(frozen=True)
class Layout:
    """The user's choices for the table of results."""

    measures: Sequence[str] = ()
    decimals: int = 1

    @classmethod
    def of(
        cls, columns: str | Iterable[str] | None, decimals: int, entries: Sequence[Entry]
    ) -> "Layout":
        known = {measure.lower(): measure for _, measure in columns_of(entries)}
        asked = columns.split(",") if isinstance(columns, str) else columns or ()
        names = list(dict.fromkeys(filter(None, (name.strip().lower() for name in asked))))
        unknown = [name for name in names if name not in known]
        if unknown or (columns is not None and not names):
            raise HermlError(
                f"These runs have no measure {''.join(unknown[:1])!r}. Choose from: "
                f"{some_of(known.values(), 30)}."
            )
        if not 0 <= decimals <= _MOST_DECIMALS:
            raise HermlError(f"--decimals must be from 0 to {_MOST_DECIMALS}, not {decimals}.")
        return cls([known[name] for name in names], decimals)

    def chosen(self, entries: Sequence[Entry]) -> list[Column]:
        return [c for measure in self.measures for c in columns_of(entries) if c[1] == measure]

    def percent(self, rate: float) -> str:
        return f"{100 * rate:.{self.decimals}f}"


def results_tables(entries: Sequence[Entry], layout: Layout) -> list[Table]:
    """One table or, where one task has several experiments that share measures, one a measure."""
    if len(tasks := by_task(entries)) > 1:
        places = [
            (task, column)
            for task in tasks.values()
            for column in (layout.chosen(task) if layout.measures else headline_columns(task))
        ]
        titles = [f"{title_of(c[0], task)}: {_heading(task, c)}" for task, c in places]
        return [Table(["Method (%)", *titles], _lines(entries, places, layout))]
    columns = layout.chosen(entries) or columns_of(entries)

    def table(some: list[Column]) -> Table:
        lines = _lines(entries, [(entries, column) for column in some], layout)
        if len({name for name, _ in some}) == 1:
            return Table([f"{some[0][0]} (%)", *(_heading(entries, c) for c in some)], lines)
        return Table([f"{_heading(entries, some[0])} (%)", *(name for name, _ in some)], lines)

    side = 1 if len({measure for _, measure in columns}) < len(columns) else 0
    order = dict.fromkeys(column[side] for column in headline_columns(entries) + columns)
    return [table(some) for key in order if (some := [c for c in columns if c[side] == key])]


def _heading(entries: Iterable[Entry], column: Column) -> str:
    is_pooled = any(e.rows[column].pooled is not None for e in entries if column in e.rows)
    return measure_name(column[1]) + " (pooled)" * is_pooled


def _lines(
    entries: Sequence[Entry], places: Sequence[tuple[Sequence[Entry], Column]], layout: Layout
) -> list[Line]:
    """Each place is a column of the table: a task's entries, and which of their rows."""
    found = [{e.name: e for e in task if column in e.rows} for task, column in places]
    lines = []
    for name in dict.fromkeys(entry.name for entry in entries):
        cells, theirs = [], []
        for rivals, (_, column) in zip(found, places, strict=True):
            entry = rivals.get(name)
            rows = [each.rows[column] for each in rivals.values()]
            cells.append(_cell(entry.rows[column], rows, layout) if entry else Cell(""))
            rate = entry.published.get(column) if entry else None
            theirs.append(Cell("" if rate is None else layout.percent(rate)))
        for line in Line(name, cells), Line(f"{name} (published)", theirs, published=True):
            lines += [line] * any(cell.text for cell in line.cells)
    return lines


def _rate(row: Result) -> float:
    return round(row.mean if row.pooled is None else row.pooled, 12)


def _cell(row: Result, rivals: Sequence[Result], layout: Layout) -> Cell:
    # Where a stored row does not say, only the EER counts errors.
    is_error = row.measure == "eer" if row.lower_is_better is None else row.lower_is_better
    best = (min if is_error else max)(map(_rate, rivals))
    text, is_best = layout.percent(_rate(row)), len(rivals) > 1 and _rate(row) == best
    if row.pooled is not None:
        return Cell(text, is_best)
    if row.std is not None and row.sem is not None:
        text += f" \u00b1 {layout.percent(row.std)}"
        text += f" (SE {100 * row.sem:.2f})" * (row.measure == "accuracy")
    return Cell(text, is_best, " to ".join(map(layout.percent, row.interval or ())))


def group_tables(entries: Sequence[Entry]) -> list[Table]:
    """For each experiment that was run with `--by`: a line for each method and group."""
    found: dict[str, dict[str, dict[str, Cell]]] = {}
    for task in by_task(entries).values():
        for entry in task:
            for row in entry.details.groups:
                title = f"{title_of(row.experiment, task)} by {row.column}"
                line = found.setdefault(title, {}).setdefault(f"{entry.name}: {row.group}", {})
                line[measure_name(row.measure)] = Cell(share_of(row.errors, row.trials))
    return [_table_of(title, lines) for title, lines in found.items()]


def timing_tables(entries: Sequence[Entry]) -> list[Table]:
    lines = {
        entry.label: {
            title: Cell(_figure(unit * getattr(times, key)))
            for key, (title, unit) in _TIMES.items()
        }
        for entry in entries
        if (times := entry.details.timing)
    }
    return [_table_of("Method", lines)] if lines else []


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}" if value >= 0.1 else f"{value:.3f}"


def _table_of(title: str, lines: dict[str, dict[str, Cell]]) -> Table:
    names = list(dict.fromkeys(name for cells in lines.values() for name in cells))
    rows = [
        Line(label, [cells.get(name, Cell("")) for name in names]) for label, cells in lines.items()
    ]
    return Table([title, *names], rows)


def table_files(
    entries: Sequence[Entry], differences: Sequence[Difference], layout: Layout
) -> dict[str, str]:
    about = ("experiment", "measure")
    rows: dict[str, list[Sequence[object]]] = {
        "results": [
            (
                "method",
                *about,
                "mean",
                "std",
                "sem",
                "pooled",
                "folds",
                "published",
                "low95",
                "high95",
            )
        ],
        "differences": [
            ("method", "baseline", *about, "difference", "margin95", "basis", "corrected_margin95")
        ],
        "groups": [("method", *GroupErrors.__struct_fields__)],
        "timings": [("method", *(f"{key}_seconds" for key in Timing.__struct_fields__))],
    }
    for entry in entries:
        for column, row in entry.rows.items():
            figures = row.mean, row.std, row.sem, row.pooled, len(row.folds)
            published, ends = entry.published.get(column), row.interval or ("", "")
            rows["results"].append((entry.label, *column, *figures, published, *ends))
        rows["groups"] += [(entry.label, *astuple(group)) for group in entry.details.groups]
        if entry.details.timing:
            rows["timings"].append((entry.label, *astuple(entry.details.timing)))
    rows["differences"] += [
        (d.entry.label, d.baseline.label, *d.column, d.mean, d.margin, d.basis, d.corrected_margin)
        for d in differences
    ]
    tables = {
        "results": results_tables(entries, layout),
        "groups": group_tables(entries),
        "timings": timing_tables(entries),
    }
    files = {"differences.csv": as_csv(rows["differences"])}
    for name in filter(tables.get, tables):
        files[f"{name}.csv"] = as_csv(rows[name])
        files[f"{name}.md"] = "\n".join(map(markdown, tables[name]))
        files[f"{name}.tex"] = "\n".join(map(latex, tables[name]))
    return files
