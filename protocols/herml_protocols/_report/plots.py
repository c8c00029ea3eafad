"""The report's figures: one panel for each experiment."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .._runtime.shapes import NUMBER, misfit
from .entries import Entry, headline_columns
from .tables import measure_name

_STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "svg.hashsalt": "herml",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")


def draw_plots(entries: Sequence[Entry]) -> dict[str, dict[str, bytes]]:
    """Each figure that the results support, as SVG and as PDF."""
    with matplotlib.rc_context(_STYLE):
        figures = {
            "cmc": _curves(entries, "cmc"),
            "roc": _curves(entries, "roc"),
            "folds": _folds(entries),
            "losses": _losses(entries),
        }
        return {name: dict(_saved(figure)) for name, figure in figures.items() if figure}


def _saved(figure: Figure) -> Iterator[tuple[str, bytes]]:
    for suffix, date in (("svg", "Date"), ("pdf", "CreationDate")):
        file = io.BytesIO()
        figure.savefig(file, format=suffix, metadata={date: None})
        yield suffix, file.getvalue()
        figure.set_layout_engine("none")  # laying out is slow, and once is enough


def _panels(titles: Sequence[str], height: float, below: float = 0) -> tuple[Figure, list[Axes]]:
    across = min(3, len(titles))
    down = math.ceil(len(titles) / across)
    figure = Figure((max(6.4, 3.3 * across), down * height + below), layout="constrained")
    panels = [figure.add_subplot(down, across, k + 1) for k in range(len(titles))]
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title)
    return figure, panels


def _look(position: int) -> dict[str, Any]:
    dash = _DASHES[position // len(_COLOURS) % len(_DASHES)]
    return {"color": _COLOURS[position % len(_COLOURS)], "linestyle": dash, "linewidth": 1.5}


def _label(entry: Entry) -> str:
    return textwrap.fill(entry.label, 40)


def _curves(entries: Sequence[Entry], kind: str) -> Figure | None:
    curves = [
        (position, entry, curve)
        for position, entry in enumerate(entries)
        for curve in entry.details["curves"]
        if curve["kind"] == kind
    ]
    if not curves:
        return None
    names = list(dict.fromkeys(curve["experiment"] for _, _, curve in curves))
    across = max(1, min(5, 70 // (6 + max(min(len(entry.label), 40) for entry in entries))))
    figure, panels = _panels(names, 2.9, below=0.2 * math.ceil(len(entries) / across) + 0.2)
    lines = {}
    for position, entry, curve in curves:
        panel = panels[names.index(curve["experiment"])]
        (lines[entry],) = panel.plot(curve["x"], 100 * np.array(curve["y"]), **_look(position))
    for panel in panels:
        if kind == "cmc":
            panel.set(xlabel="Rank", ylabel="Identification rate (%)")
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        else:
            panel.set(xlabel="False-accept rate", ylabel="True-accept rate (%)", xscale="log")
            panel.xaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:g}"))
            panel.tick_params(axis="x", which="minor", labelbottom=False)
        panel.set_ylim(top=min(101, panel.get_ylim()[1]))
    labels = list(map(_label, lines))
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=across, frameon=False)
    return figure


def _folds(entries: Sequence[Entry]) -> Figure | None:
    if not any(len(row["folds"]) > 1 for entry in entries for row in entry.rows.values()):
        return None
    columns = headline_columns(entries)
    figure, panels = _panels([name for name, _ in columns], 0.9 + 0.25 * len(entries))
    for number, (panel, column) in enumerate(zip(panels, columns, strict=True)):
        for position, entry in enumerate(entries):
            if row := entry.rows.get(column):
                rates, colour = 100 * np.array(row["folds"]), _look(position)["color"]
                # Spread downwards a little, so that equal folds stay apart.
                heights = position + np.linspace(-0.2, 0.2, len(rates) + 2)[1:-1]
                panel.plot(rates, heights, "o", color=colour, alpha=0.6, markersize=4)
                panel.vlines(rates.mean(), position - 0.35, position + 0.35, colour)
        labels = [_label(entry) if number % 3 == 0 else "" for entry in entries]
        panel.set_yticks(range(len(entries)), labels)
        panel.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"{measure_name(column[1])} (%)")
    return figure


def _losses(entries: Sequence[Entry]) -> Figure | None:
    """A panel for each curve that a trained encoder reports, with a line for each fold."""
    curves: dict[str, list[tuple[str, list[float]]]] = {}
    for entry in entries:
        for fold in entry.details["folds"]:
            drawable = not misfit(fold.get("losses"), {str: [(NUMBER, None)]})
            for name, values in fold["losses"].items() if drawable else ():
                curves.setdefault(f"{_label(entry)}\n{name}", []).append((fold["fold"], values))
    if not curves:
        return None
    figure, panels = _panels(list(curves), 2.4)
    for panel, lines in zip(panels, curves.values(), strict=True):
        for position, (fold, values) in enumerate(lines):
            panel.plot(range(1, len(values) + 1), values, label=f"fold {fold}", **_look(position))
        panel.set(xlabel="Epoch")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels[0].legend(frameon=False)
    return figure
