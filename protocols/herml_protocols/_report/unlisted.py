"""Our files in a folder of results that has no manifest, as version 0.1.0 wrote them.

A name proves nothing, since the user may have put a file of their own there. So each file must
agree with `results.json` or with the page, and one that is in doubt is the user's.
"""

import base64
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from .._evaluation.folder import EXPERIMENT, FACES, RESULTS, SPLITS
from .._evaluation.score_files import looks_like_scores
from .._formats.csv_files import as_csv
from .entries import Entry, Run, read_results
from .markup import latex, markdown, tabular
from .names import PAGE, PLOTS
from .tables import Layout, results_tables

_OUR_PAGE = re.compile(
    rb'<!doctype html>\n.*<title>Results: .*<section id="mistakes">.*</section>\n</body>\n</html>',
    re.DOTALL,
)
_RESULTS_HEADER = "method,experiment,measure,mean,std,sem,pooled,folds,published|low95,high95"
_DIFFERENCES_HEADER = (
    "method,baseline,experiment,measure,difference,margin95,basis|corrected_margin95"
)


def unlisted_files(folder: Path) -> Iterator[str]:
    for find in (_run_files, _page_and_plots, _tables):
        with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
            yield from find(folder)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _run_files(folder: Path) -> Iterator[str]:
    results = read_results(folder)
    as_written = json.dumps(results, indent=2, ensure_ascii=False) + "\n"
    if _content(folder / RESULTS) == as_written.encode(errors="backslashreplace"):
        yield RESULTS
    splits = _content(folder / SPLITS)
    if splits and hashlib.sha256(splits).hexdigest() in results["splits_digests"]:
        yield SPLITS
    methods = results["methods"].values()
    for name in (name for method in methods for name in method["score_files"]):
        if name.startswith("scores/") and looks_like_scores(folder / name):
            yield name
    toml = _content(folder / EXPERIMENT)
    if toml and hashlib.sha256(toml).hexdigest() == results.get("experiment_digest"):
        yield EXPERIMENT
    shown = {s["key"] for each in methods for mistake in each["mistakes"] for s in mistake["sets"]}
    faces = json.loads(text := _content(folder / FACES))
    if text == json.dumps(dict(faces)).encode() and set(faces) <= shown:
        yield FACES


def _page_and_plots(folder: Path) -> Iterator[str]:
    if not _OUR_PAGE.fullmatch(page := _content(folder / PAGE)):
        return
    yield PAGE
    shown = set(map(base64.b64decode, re.findall(rb'svg\+xml;base64,([^"]+)', page)))
    for name, title in PLOTS.items():
        svg, pdf = (f"plots/{name}.{suffix}" for suffix in ("svg", "pdf"))
        if _content(folder / svg) in shown:
            yield svg
        # Matplotlib dates a PDF unless told not to, and an editor appends a second ending.
        drawn = _content(folder / pdf)
        undated = b"/Producer (Matplotlib" in drawn and b"/CreationDate" not in drawn
        unedited = drawn.partition(b"%%EOF")[2] == b"\n"
        if f"<h2>{title}</h2>".encode() in page and undated and unedited:
            yield pdf


def _tables(folder: Path) -> Iterator[str]:
    """Those that come out the same when made again from the CSV, if the page has its figures."""

    def rows_of(name: str) -> list[list[str]]:
        return list(csv.reader(io.StringIO(_content(folder / "tables" / name).decode())))

    run, entries = Run(folder, "", {}, {}), dict[str, Entry]()
    results, intervals = rows_of("results.csv"), rows_of("differences.csv")
    for label, experiment, measure, *rates, folds, published in (row[:9] for row in results[1:]):
        entry = entries.setdefault(label, Entry(label, run, {}, {}, {}))
        mean, std, sem, pooled = (float(rate) if rate else None for rate in rates)
        row = {"mean": mean, "std": std, "sem": sem, "measure": measure, "folds": range(int(folds))}
        entry.rows[experiment, measure] = row if pooled is None else row | {"pooled": pooled}
        if published:
            entry.published[experiment, measure] = float(published)
    tables, page = (
        results_tables(list(entries.values()), Layout()),
        _content(folder / PAGE).decode(),
    )
    cells = [cell for table in tables for line in table.lines for cell in line.cells]
    if not cells or not all(f">{cell.text}<" in page for cell in cells):
        return
    # The intervals cannot be made again, so their rows need only name the same methods.
    kept = intervals[:1] + [row for row in intervals[1:] if set(row[:2]) <= set(entries)]
    made = {
        "results.md": ["\n".join(map(markdown, tables))],
        "results.tex": [
            "\n".join(map(form, tables)) for form in (latex, partial(tabular, rules=("hline",) * 3))
        ],
        "results.csv": _as_written(results, _RESULTS_HEADER),
        "differences.csv": _as_written(kept, _DIFFERENCES_HEADER),
    }
    for name, texts in made.items():
        if _content(folder / "tables" / name) in map(str.encode, texts):
            yield f"tables/{name}"


def _as_written(rows: list[list[str]], header: str) -> list[str]:
    """The CSV's text, if it has our header, with or without the columns that came later."""
    first, _, later = header.partition("|")
    if not rows or ",".join(rows[0]) not in (first, f"{first},{later}"):
        return []
    return [as_csv(row[: len(rows[0])] for row in rows).replace("'-", "-").replace("''", "'")]
