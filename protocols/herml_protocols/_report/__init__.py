"""`report`: one page that needs no network and runs no script, with tables and plots as files."""

import base64
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._evaluation.results import StoredPart
from .._runtime.messages import some_of
from .._runtime.owned import OwnedFolder
from .._runtime.store import replacing, write_text
from ..hookspecs import Identification, Plan
from .entries import (
    Difference,
    Entry,
    by_task,
    headline_columns,
    paired_differences,
    read_entries,
    title_of,
)
from .tables import Layout, group_tables, measure_name, results_tables, table_files, timing_tables

if TYPE_CHECKING:
    from jinja2 import Template

_PAGE = "report.html"
_PLOTS = {
    "sweep": "Sweep",
    "cmc": "CMC",
    "tpir": "Open-set identification",
    "roc": "ROC",
    "det": "DET",
    "folds": "Spread over folds",
    "losses": "Training losses",
    "learning": "Learning curves",
}
_TABLES = {
    "results": "csv md tex",
    "differences": "csv",
    "groups": "csv md tex",
    "timings": "csv md tex",
}
_MOST_FOR_ALL_PAIRS = 4
_MOST_CHOSEN = 40


def report(
    runs: str | Path | Iterable[str | Path],
    out: str | Path | None = None,
    *,
    columns: str | Iterable[str] | None = None,
    decimals: int = 1,
) -> Path:
    """Write `report.html`, `tables/` and `plots/` for folders of `run`, and give the page's path.

    `out` defaults to the run's own folder or, for several, to `report`. Only an earlier report's
    files are replaced there. `columns` are the measures for the table of results, as `rank1`.
    """
    folders = [Path(runs)] if isinstance(runs, str | Path) else list(map(Path, runs))
    entries = read_entries(folders)
    layout = Layout.of(columns, decimals, entries)
    target = Path(out or (entries[0].run.folder if len(folders) == 1 else "report"))
    with OwnedFolder.open(target) as folder:
        write_report(entries, folder, layout)
    return target / _PAGE


def write_report(entries: Sequence[Entry], folder: OwnedFolder, layout: Layout = Layout()) -> None:  # noqa: B008
    from .plots import draw_plots  # Matplotlib is slow to import, and a run may write nothing

    differences, plots = paired_differences(entries), draw_plots(entries, layout)
    for name, text in table_files(entries, differences, layout).items():
        write_text(folder.stage(f"tables/{name}"), text)
    for name, formats in plots.items():
        for suffix, content in formats.items():
            with replacing(folder.stage(f"plots/{name}.{suffix}")) as file:
                file.write(content)
    write_text(folder.stage(_PAGE), _render_page(entries, differences, plots, layout), private=True)
    folder.commit(report_files())


def report_files(names: Iterable[str] = (*_TABLES, *_PLOTS)) -> list[str]:
    """The page, and the files of these tables and plots."""
    return [_PAGE] + [
        f"{'tables' if name in _TABLES else 'plots'}/{name}.{suffix}"
        for name in names
        for suffix in _TABLES.get(name, "svg pdf").split()
    ]


def expected_files(plan: Plan, **others: bool) -> list[str]:
    """`others` says which tables and plots the methods and the flags call for."""
    people, wanted = np.array(plan.dataset.people), {"folds": len(plan.folds) > 1, **others}
    for test in (test for fold in plan.folds for test in fold.tests.values()):
        if not isinstance(test, Identification):
            wanted |= {"roc": True, "det": True}
            continue
        wanted["cmc"] = True
        wanted["tpir"] = (
            wanted.get("tpir") or not np.isin(people[test.probes], people[test.gallery]).all()
        )
    return report_files(["results", "differences", *filter(wanted.get, wanted)])


def _render_page(
    entries: Sequence[Entry],
    differences: Sequence[Difference],
    plots: Mapping[str, Mapping[str, bytes]],
    layout: Layout,
) -> str:
    shown = [
        (each, title_of(each.column[0], task))
        for task in by_task(entries).values()
        for columns in [layout.chosen(task) or headline_columns(task)]
        for each in differences
        if each.column in columns and each.entry in task and each.baseline in task
        if len(task) <= _MOST_FOR_ALL_PAIRS or each.baseline is task[0]
    ]
    return _template().render(
        entries=entries,
        runs=list(dict.fromkeys(entry.run for entry in entries)),
        tables=results_tables(entries, layout),
        group_tables=group_tables(entries),
        timing_tables=timing_tables(entries),
        differences=shown,
        points=lambda rate: f"{100 * rate:+.{layout.decimals}f}",
        plots={_PLOTS[name]: base64.b64encode(plots[name]["svg"]).decode() for name in plots},
        most_chosen=_MOST_CHOSEN,
        timings={entry.label: _timings(entry) for entry in entries},
        cached={e.label: sum(f.cached for f in e.details.folds) for e in entries},
        chosen={entry.label: found for entry in entries if (found := _chosen(entry))},
    )


@cache
def _template() -> "Template":
    from .._runtime.pages import page_template

    return page_template(
        __package__, "page.html", measure=measure_name, spec=_spec, seconds=_seconds
    )


def _spec(part: StoredPart) -> str:
    options = ", ".join(f"{key}={value}" for key, value in part.options.items() if value != "")
    return f"{part.name} ({options})" if options else part.name


def _seconds(seconds: float) -> str:
    return f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:.2f}"


def _timings(entry: Entry) -> dict[str, float]:
    folds = [fold.seconds for fold in entry.details.folds]
    each = {f"{s}, a fold": statistics.fmean(f.get(s, 0) for f in folds) for s in folds[0]}
    return {**entry.details.seconds, **each}


def _leaves(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each single value within nested mappings and lists, with the names that lead to it."""
    if isinstance(value, dict | list):
        for name, each in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _leaves(each, (*path, str(name)))
    elif path or value is not None:
        yield path, value


def _chosen(entry: Entry) -> list[dict[str, Any]]:
    """A row for each thing that the method chose. Numbers that belong together get bars."""
    by_path: dict[tuple[str, ...], list[Any]] = {}
    for fold in entry.details.folds:
        for path, value in _leaves(fold.chosen):
            by_path.setdefault(path, []).append(value)
    means = {
        path: statistics.fmean(values)
        for path, values in list(by_path.items())[:_MOST_CHOSEN]
        if all(type(value) in (int, float) for value in values)
    }
    rows = []
    for path, values in by_path.items():
        row = {"name": ": ".join(path), "mean": means.get(path), "bar": None}
        if path in means:
            row["folds"] = " to ".join(dict.fromkeys(f"{end(values):.3g}" for end in (min, max)))
            group = [abs(mean) for other, mean in means.items() if other[:-1] == path[:-1]]
            if len(path) > 1 and len(group) > 1 and max(group) > 0:
                row["bar"] = abs(means[path]) / max(group)
        else:
            counts = Counter("none" if value is None else str(value) for value in values)
            row["folds"] = some_of(f"{value} (in {n})" for value, n in counts.most_common())
        rows.append(row)
    return rows
