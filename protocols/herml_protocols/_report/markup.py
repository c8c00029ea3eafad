"""A table of text, and its forms in Markdown and LaTeX."""

import re
from dataclasses import dataclass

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
    """It shrinks to the width of a column if it is wider."""
    return (
        "% Needs \\usepackage{booktabs,graphicx}\n"
        "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
        f"{tabular(table, ('toprule', 'midrule', 'bottomrule')).rstrip()}}}\n"
    )


def tabular(table: Table, rules: tuple[str, str, str]) -> str:
    def row(cells: list[Cell]) -> str:
        texts = [" ".join(cell.text.split()).translate(str.maketrans(_LATEX)) for cell in cells]
        marked = [rf"\textbf{{{t}}}" if c.best else t for t, c in zip(texts, cells, strict=True)]
        return " & ".join(marked) + r" \\"

    lines = [
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        "\\" + rules[0],
        row(list(map(Cell, table.header))),
        "\\" + rules[1],
        *(row([Cell(line.label), *line.cells]) for line in table.lines),
        "\\" + rules[2],
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
