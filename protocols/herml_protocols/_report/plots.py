"""The report's figures: one panel for each experiment."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator
from msgspec import ValidationError, convert

from .._evaluation.results import Result
from .entries import Entry, by_task, headline_columns, title_of
from .tables import Layout, measure_name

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
# In grey, dashes and markers tell the curves apart. Their counts share no factor with the colours'.
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^DvP*Xh"
_AXES = {
    "cmc": ("Rank", "Identification rate (%)"),
    "tpir": ("False-positive identification rate", "True-positive identification rate (%)"),
    "roc": ("False-accept rate", "True-accept rate (%)"),
    "det": ("False-accept rate", "False-reject rate (%)"),
}
_MOST_PANELS, _MOST_FOLDS = 12, 10
_LOGARITHMIC_FROM = 50  # the ratio of the largest value to the smallest


def draw_plots(entries: Sequence[Entry], layout: Layout) -> dict[str, dict[str, bytes]]:
    """Each figure that the results support, as SVG and as PDF."""
    with matplotlib.rc_context(_STYLE):
        figures = {
            "sweep": _sweeps(entries, layout),
            **{kind: _curves(entries, kind) for kind in _AXES},
            "folds": _folds(entries),
            "losses": _training(entries, "losses", "Epoch"),
            "learning": _training(entries, "curves", "Step"),
        }
        return {name: dict(_saved(figure)) for name, figure in figures.items() if figure}


def _saved(figure: Figure) -> Iterator[tuple[str, bytes]]:
    if hasattr(Text, "set_fontfeatures"):  # from Matplotlib 3.11
        # A ligature, as in "identification", makes a PDF embed its font twice, which is slow.
        for text in figure.findobj(Text):
            text.set_fontfeatures(["-liga"])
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
        panel.set_title(
            "\n".join(textwrap.fill(line, 80 // min(across, 2) - 4) for line in title.split("\n"))
        )
    return figure, panels


def _look(position: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[position % len(_COLOURS)],
        "linestyle": _DASHES[position % len(_DASHES)],
        "marker": _MARKERS[position % len(_MARKERS)],
        "markersize": 4.5,
        "linewidth": 1.4,
    }


def _sparse(position: int, count: int) -> dict[str, Any]:
    """With about six markers on `count` points, set off from those of other curves."""
    step = max(1, count // 6)
    return {**_look(position), "markevery": (position % step, step)}


def _label(name: str) -> str:
    return textwrap.fill(name, 40, max_lines=4)


def _with_legend(titles: Sequence[str], names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Panels for curves that look as their name's position says."""
    across = max(1, min(5, 70 // (9 + max(min(len(name), 40) for name in names))))
    lines = sum(_label(name).count("\n") + 1 for name in names)
    figure, panels = _panels(titles, 2.9, below=0.2 * math.ceil(lines / across) + 0.2)
    samples = [Line2D([], [], **_look(position)) for position in range(len(names))]
    labels = list(map(_label, names))
    figure.legend(
        samples, labels, loc="outside lower center", ncols=across, frameon=False, handlelength=3.5
    )
    return figure, panels


def _plain_logarithms(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}".replace("e-0", "e-")))
    low, high = axis.get_view_interval()
    named = "25" if high < 30 * low else ""  # the first digits of the minor ticks that get a label
    axis.set_minor_formatter(FuncFormatter(lambda v, _: f"{v:g}" if f"{v:.0e}"[0] in named else ""))


def _curves(entries: Sequence[Entry], kind: str) -> Figure | None:
    curves = [
        (title_of(curve.experiment, task), entry.name, curve)
        for task in by_task(entries).values()
        for entry in task
        for curve in entry.details.curves
        if curve.kind == ("roc" if kind == "det" else kind)
    ]
    if not curves:
        return None
    titles = list(dict.fromkeys(title for title, _, _ in curves))
    names = list(dict.fromkeys(name for _, name, _ in curves))
    figure, panels = _with_legend(titles, names)
    for title, name, curve in curves:
        rates = 100 * np.array(curve.y)
        rates = np.where(rates < 100 - 1e-9, 100 - rates, np.nan) if kind == "det" else rates
        panels[titles.index(title)].plot(curve.x, rates, **_sparse(names.index(name), len(rates)))
    for panel in panels:
        panel.set(xlabel=_AXES[kind][0], ylabel=_AXES[kind][1])
        if kind == "det":
            lowest = np.nanmin(
                [100.0, *(y for line in panel.lines for y in np.ravel(line.get_ydata()))]
            )
            panel.set(ylim=(min(lowest, 10) / 1.5, 100), yscale="log")
            _plain_logarithms(panel.yaxis)
        panel.set_ylim(top=min(101, panel.get_ylim()[1]))
        if kind == "cmc":
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        else:
            first = min(
                (x for line in panel.lines for x in np.ravel(line.get_xdata())[:1]), default=0.1
            )
            panel.set(xlim=(min(first, 0.5) / 1.2, 1.1), xscale="log")
            _plain_logarithms(panel.xaxis)
    return figure


def _sweeps(entries: Sequence[Entry], layout: Layout) -> Figure | None:
    """A measure against the swept value. A method with no such option is a level line."""
    places = [
        (task, column, key)
        for task in by_task(entries).values()
        for key in dict.fromkeys(e.details.sweep.key for e in task if e.details.sweep)
        for column in layout.chosen(task) or headline_columns(task)
    ]
    if not places:
        return None
    names = list(dict.fromkeys(_series(entry) for task, _, _ in places for entry in task))
    figure, panels = _with_legend([title_of(column[0], task) for task, column, _ in places], names)
    for panel, (task, column, key) in zip(panels, places, strict=True):
        rows = {entry: entry.rows[column] for entry in task if column in entry.rows}
        points = {entry: entry.details.sweep for entry in rows}
        values = {e: point.value for e, point in points.items() if point and point.key == key}
        on_axis = _value_axis(panel, list(values.values()))
        for position, name in enumerate(names):
            own, look = [entry for entry in rows if _series(entry) == name], _look(position)
            if swept := sorted((e for e in own if e in values), key=lambda e: on_axis[values[e]]):
                x = [on_axis[values[entry]] for entry in swept]
                means, lows, highs = 100 * np.transpose([_with_ends(rows[e]) for e in swept])
                panel.plot(x, means, **look)
                panel.fill_between(x, lows, highs, color=look["color"], alpha=0.12, linewidth=0)
            for level in (entry for entry in own if not points[entry]):
                panel.axhline(100 * rows[level].mean, **look)
        panel.set(xlabel=key, ylabel=f"{measure_name(column[1])} (%)")
    return figure


def _series(entry: Entry) -> str:
    """The name that a sweep's entries share."""
    if entry.details.sweep is None:
        return entry.name
    run = f"{entry.run.name}: "
    return f"{run if entry.name.startswith(run) else ''}{entry.details.sweep.method}"


def _with_ends(row: Result) -> list[float]:
    return [row.mean, *(row.interval or (row.mean, row.mean))]


def _value_axis(panel: Axes, values: Sequence[str]) -> dict[str, float]:
    """Where each value lies: at its number or, if any is none, in order."""
    places = {value: float(place) for place, value in enumerate(dict.fromkeys(values))}
    with suppress(ValueError):
        numbers = {value: float(value) for value in places}
        if all(map(math.isfinite, numbers.values())):
            places = numbers
            if 0 < _LOGARITHMIC_FROM * min(numbers.values()) <= max(numbers.values()):
                panel.set_xscale("log")
    panel.set_xticks(list(places.values()), list(places))
    panel.minorticks_off()
    return places


def _folds(entries: Sequence[Entry]) -> Figure | None:
    if not any(len(row.folds) > 1 for entry in entries for row in entry.rows.values()):
        return None
    places = [(task, c) for task in by_task(entries).values() for c in headline_columns(task)]
    names = list(dict.fromkeys(entry.name for entry in entries))
    lines = max(_label(name).count("\n") for name in names)
    titles = [title_of(column[0], task) for task, column in places]
    figure, panels = _panels(titles, 0.9 + (0.25 + 0.12 * lines) * len(names))
    for number, (panel, (task, column)) in enumerate(zip(panels, places, strict=True)):
        for entry in (entry for entry in task if column in entry.rows):
            rates, position = 100 * np.array(entry.rows[column].folds), names.index(entry.name)
            # Spread downwards a little, so that equal folds stay apart.
            heights = position + np.linspace(-0.2, 0.2, len(rates) + 2)[1:-1]
            colour = _look(position)["color"]
            panel.plot(rates, heights, "o", color=colour, alpha=0.6, markersize=4)
            panel.vlines(rates.mean(), position - 0.35, position + 0.35, colour)
        panel.set_yticks(range(len(names)), [_label(name) * (number % 3 == 0) for name in names])
        panel.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"{measure_name(column[1])} (%)")
        panel.set_xlim(max(-1, panel.get_xlim()[0]), min(101, panel.get_xlim()[1]))
    return figure


def _training(entries: Sequence[Entry], key: str, step: str) -> Figure | None:
    """A panel for each curve that an encoder or a learner reports, with a line for each fold."""
    curves: dict[str, list[tuple[str, list[Any]]]] = {}
    for entry in entries:
        for fold in entry.details.folds:
            with suppress(ValidationError):  # a plugin may have recorded anything
                recorded = convert(getattr(fold, key), dict[str, list[float | None]])
                for name, values in recorded.items():
                    title = f"{_label(entry.label)}\n{name}"
                    curves.setdefault(title, []).append((fold.fold, values))
    if not (titles := list(curves)[:_MOST_PANELS]):
        return None
    figure, panels = _panels(titles, 2.4)
    for panel, lines in zip(panels, curves.values(), strict=False):
        for position, (name, points) in enumerate(lines[:_MOST_FOLDS]):
            steps = range(1, len(points) + 1)
            panel.plot(steps, points, label=f"fold {name}", **_sparse(position, len(points)))
        drawn = [value for _, values in lines for value in values if value is not None]
        if 0 < _LOGARITHMIC_FROM * min(drawn, default=0) <= max(drawn, default=0):
            panel.set_yscale("log")
            _plain_logarithms(panel.yaxis)
        panel.set(xlabel=step)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    panels[0].legend(frameon=False, fontsize=7, ncols=1 + len(panels[0].lines) // 6)
    if len(curves) > len(titles) or any(len(lines) > _MOST_FOLDS for lines in curves.values()):
        figure.suptitle("Only the first curves are shown. results.json has all.", fontsize=9)
    return figure
