"""`report.html`: one page that needs no network and runs no script."""

import base64
import statistics
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from .._runtime.shapes import NUMBER, misfit
from .differences import Difference
from .entries import Entry, headline_columns
from .names import PLOTS
from .tables import measure_name, results_tables

_MOST_FOR_ALL_PAIRS = 4


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"measure": measure_name, "spec": _spec, "seconds": _seconds}
    return environment.get_template("page.html")


def render_page(
    entries: Sequence[Entry],
    differences: Sequence[Difference],
    plots: Mapping[str, Mapping[str, bytes]],
) -> str:
    headlines, all_pairs = headline_columns(entries), len(entries) <= _MOST_FOR_ALL_PAIRS
    return _template().render(
        entries=entries,
        runs=list(dict.fromkeys(entry.run for entry in entries)),
        tables=results_tables(entries),
        differences=[
            each
            for each in differences
            if each.column in headlines and (all_pairs or each.baseline is entries[0])
        ],
        plots={PLOTS[name]: base64.b64encode(plots[name]["svg"]).decode() for name in plots},
        timings={entry.label: _timings(entry) for entry in entries},
        cached={e.label: sum(bool(f.get("cached")) for f in e.details["folds"]) for e in entries},
        weights={entry.label: found for entry in entries if (found := _weights(entry))},
    )


def _spec(choice: Mapping[str, Any]) -> str:
    options = ", ".join(f"{key}={value}" for key, value in choice["options"].items() if value != "")
    return f"{choice['name']} ({options})" if options else str(choice["name"])


def _seconds(seconds: float) -> str:
    return f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:.2f}"


def _timings(entry: Entry) -> dict[str, float]:
    folds = [fold["seconds"] for fold in entry.details["folds"]]
    each = {f"{s}, a fold": statistics.fmean(f.get(s, 0) for f in folds) for s in folds[0]}
    return {**entry.details["seconds"], **each}


def _weights_in(chosen: Any) -> dict[str, float]:
    """A plugin may record anything. Numbers by name, or in a list, are shown."""
    weights = chosen.get("weights") if isinstance(chosen, dict) else None
    if isinstance(weights, list):
        weights = {f"part {number}": weight for number, weight in enumerate(weights, 1)}
    return {} if misfit(weights, {str: NUMBER}) else dict(weights or {})


def _weights(entry: Entry) -> dict[str, tuple[float, float, float]]:
    """The mean, least and greatest weight of each fused part over the folds."""
    folds = [_weights_in(fold["chosen"]) for fold in entry.details["folds"]]
    by_part = {part: [fold.get(part, 0.0) for fold in folds] for each in folds for part in each}
    spreads = {part: (statistics.fmean(ws), min(ws), max(ws)) for part, ws in by_part.items()}
    return spreads if len(spreads) > 1 else {}
