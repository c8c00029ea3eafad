"""A table of text, and its forms in Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass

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
    body = tabular(table, ("toprule", "midrule", "bottomrule"), _stacked)
    return (
        "% Needs \\usepackage{booktabs,graphicx}\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"{body.rstrip()}}}\n"
    )


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _stacked(heading: str) -> str:
    lines = textwrap.wrap(heading, _WIDEST_HEADING, break_long_words=False)
    text = r" \\ ".join(map(_escaped, lines))
    return rf"\begin{{tabular}}[b]{{@{{}}r@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def tabular(
    table: Table, rules: tuple[str, str, str], heading: Callable[[str], str] = _escaped
) -> str:
    def marked(cell: Cell) -> str:
        return rf"\textbf{{{_escaped(cell.text)}}}" if cell.best else _escaped(cell.text)

    def row(first: str, others: Iterable[str]) -> str:
        return " & ".join([_escaped(first), *others]) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        "\\" + rules[0],
        row(table.header[0], map(heading, table.header[1:])),
        "\\" + rules[1],
        *(row(line.label, map(marked, line.cells)) for line in table.lines),
        "\\" + rules[2],
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
