"""`report`: one offline page for one run or several, with its tables and plots as files."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from .._runtime.owned import OwnedFolder
from .._runtime.store import replacing, write_text
from .differences import paired_differences
from .entries import Entry, read_entries
from .names import PAGE, report_files
from .tables import Layout, table_files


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
    return target / PAGE


def write_report(entries: Sequence[Entry], folder: OwnedFolder, layout: Layout = Layout()) -> None:  # noqa: B008
    from .page import render_page
    from .plots import draw_plots

    differences, plots = paired_differences(entries), draw_plots(entries, layout)
    for name, text in table_files(entries, differences, layout).items():
        write_text(folder.stage(f"tables/{name}"), text)
    for name, formats in plots.items():
        for suffix, content in formats.items():
            with replacing(folder.stage(f"plots/{name}.{suffix}")) as file:
                file.write(content)
    write_text(folder.stage(PAGE), render_page(entries, differences, plots, layout), private=True)
    folder.commit(report_files())
