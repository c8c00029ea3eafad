"""`report`: one offline page for one run or several, with its tables and plots as files."""

from collections.abc import Iterable
from pathlib import Path

from .._results.folder import require_writable
from .._store import replacing, write_text


def report(runs: str | Path | Iterable[str | Path], out: str | Path | None = None) -> Path:
    """Write `report.html`, `tables/` and `plots/` for folders of `run`, and give the page's path.

    `out` defaults to the run's own folder or, for several, to `report`.
    """
    from .differences import paired_differences
    from .entries import read_entries
    from .page import render_page
    from .plots import PLOTS, draw_plots
    from .tables import table_files

    folders = [Path(runs)] if isinstance(runs, str | Path) else list(map(Path, runs))
    entries = read_entries(folders)
    target = Path(out or (entries[0].run.folder if len(folders) == 1 else "report"))
    require_writable(target)
    differences, plots = paired_differences(entries), draw_plots(entries)
    for name, text in table_files(entries, differences).items():
        write_text(target / "tables" / name, text)
    for name in PLOTS:
        for suffix in ("svg", "pdf"):
            path = target / "plots" / f"{name}.{suffix}"
            path.unlink(missing_ok=True)
            if name in plots:
                with replacing(path) as file:
                    file.write(plots[name][suffix])
    write_text(target / "report.html", render_page(entries, differences, plots))
    return target / "report.html"
