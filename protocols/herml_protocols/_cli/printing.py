"""What the commands print on stdout."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._runtime.messages import printable

stdout = Console(markup=False, emoji=False, highlight=False)


def print_results(results: Mapping[str, Any]) -> None:
    """One table an experiment: methods down, measures across."""
    rows = results["results"]
    stdout.print(
        "\n{sets:,} sets of {people:,} people, {frames:,} frames".format(**results["data"])
    )
    if about := results["protocol"]["about"]:
        stdout.print(printable(about))
    if results["partial"]:
        missing = printable(" ".join(results["data"]["missing"]))
        stdout.print(f"PARTIAL: {missing}", style="bold yellow")
    for experiment in dict.fromkeys(row["experiment"] for row in rows):
        cells = {(r["method"], r["measure"]): r for r in rows if r["experiment"] == experiment}
        measures = list(dict.fromkeys(measure for _, measure in cells))
        table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
        table.add_column("method", overflow="fold")
        for measure in measures:
            table.add_column(measure, justify="right", no_wrap=True)
        for method in dict.fromkeys(method for method, _ in cells):
            rates = [_percent(cells.get((method, measure))) for measure in measures]
            table.add_row(Text(printable(method)), *rates)
        n_folds = max(len(row["folds"]) for row in cells.values())
        spread = f"mean (deviation) over {n_folds} folds" if n_folds > 1 else "one fold"
        stdout.print(f"\n{printable(experiment)}, in percent: {spread}", style="bold")
        stdout.print(table)
        if pooled := dict.fromkeys(m for (_, m), row in cells.items() if "pooled" in row):
            stdout.print(f"From one ROC over all folds: {', '.join(pooled)}")


def _percent(row: Mapping[str, Any] | None) -> str:
    if row is None:
        return ""
    if "pooled" in row:
        return f"{100 * row['pooled']:.1f}"
    spread = "" if row["std"] is None else f" ({100 * row['std']:.1f})"
    return f"{100 * row['mean']:.1f}{spread}"


def print_rows(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. No cell is wrapped, so that paths and names can be copied."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    head, *body = ("  ".join(map(set_cell_size, line, widths)).rstrip() for line in lines)
    stdout.print(head, style="bold", soft_wrap=True)
    stdout.file.writelines(f"{line}\n" for line in body)  # Rich takes seconds for a large gallery


def print_tracks(rows: Iterable[Mapping[str, Any]]) -> None:
    print_rows(
        ("clip", "track", "start", "end", "subject", "score"),
        (
            (
                row["clip"],
                row["track"],
                f"{row['start']:.1f}",
                f"{row['end']:.1f}",
                "(unknown)" if row["subject"] is None else row["subject"],
                f"{row['score']:.4g}",
            )
            for row in rows
        ),
    )
