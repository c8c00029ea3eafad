"""CSV files, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..hookspecs import HermlError

_LARGEST_FILE = 200_000_000
_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100  # lines
_FIRST_RECORD = re.compile(r"\d+|(\d+|.*[/\\].*),-?[\d.]+|.*,-?[\d.]+,.*")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    values: dict[str, str]

    def error(self, message: str) -> HermlError:
        return HermlError(f"{self.path}, line {self.line}: {message}")


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise HermlError(
                f"{path} is above the limit of {_LARGEST_FILE // 10**6} MB for a list."
            )
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise HermlError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise HermlError(f"Cannot read {path}: {error.strerror}.") from None


def read_records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Read a list whose columns have no names: each row's line number, and its fields.

    Commas, semicolons, tabs, bars or blanks may part the fields, and rows may differ in length.
    Titles are skipped, up to the first row that is one whole number or has a number second.
    """
    # `read_table` tells its separator by the header, which the benchmarks' lists do not have.
    started = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        separator = next((mark for mark in ";\t|," if mark in line.strip()), None)
        fields = [without_decimals(f.strip(' \t"\ufeff\xa0')) for f in line.split(separator)]
        while fields and not fields[-1]:
            fields.pop()
        started = started or bool(_FIRST_RECORD.fullmatch(",".join(fields[:3])))
        if fields and started:
            yield number, fields
    if not started:
        raise HermlError(f"{path} has no row of data.")


def without_decimals(text: str) -> str:
    """A whole number that a spreadsheet or data frame saved as `3.0`."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def read_table(path: Path, columns: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows below the header that has these columns, in any order and letter case."""
    lines = read_text(path).split("\n")
    start, separator, header = _find_header(path, lines, columns)
    for column in columns:
        if header.count(column) > 1:
            raise Row(path, start + 1, {}).error(f"the header has {column} twice.")
    body = (line + "\n" for line in lines[start + 1 :])
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True)
    rows, line = [], start + 2
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            named = dict(zip(header, cells, strict=False))
            row = Row(
                path, line, {column: named.get(column, "") for column in (*columns, *optional)}
            )
            line = start + 2 + reader.line_num
            if not any(cells) or all(
                _column_name(row.values[column]) == column for column in columns
            ):
                continue  # a blank row, or the header of a file that was appended
            if any(cells[len(header) :]):
                raise row.error(f"it has {len(cells)} fields, and the header has {len(header)}.")
            if empty := [column for column in columns if not row.values[column]]:
                raise row.error(f"{empty[0]} is missing from {separator.join(cells)[:80]!r}.")
            rows.append(row)
    except csv.Error as error:
        raise Row(path, line, {}).error(f"{error}. Is a quote left open?") from None
    if not rows:
        raise HermlError(f"{path} has a header but no rows.")
    return rows


def _find_header(
    path: Path, lines: list[str], columns: Sequence[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:_HEADER_WITHIN]):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            header = [_column_name(cell) for cell in cells]
            if set(columns) <= set(header):
                return number, separator, header
    first = next((line for line in lines if line.strip()), "")
    raise HermlError(
        f"{path} needs a header with the columns {','.join(columns)}; "
        f"it starts with {first[:80]!r}."
    )


def _column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """CSV text in which no cell can run as a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [as_inert_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def as_inert_cell(text: str) -> str:
    return "'" + text if text.startswith(_FORMULA_STARTS) else text
