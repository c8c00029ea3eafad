"""CSV files and lists of labels, as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, repeat
from pathlib import Path
from typing import TextIO

import numpy as np

from .._runtime.messages import some_of
from ..hookspecs import Array, HermlError, warn

_LARGEST_FILE, _LARGEST_LIST = 200_000_000, 2_000_000_000
_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100  # lines
_FIRST_RECORD = re.compile(r"\d+|(\d+|.*[/\\].*),-?[\d.]+|.*,-?[\d.]+,.*")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_REMEDY = "Import that column as text, and save the file again."
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d{1,3})?", re.I)
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+[1-9]\d")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.]\d{{1,4}}){{1,2}}|(\d+[-/. ]*)?{_MONTH}[-/., \d]*)([ T][\d:]+( [AP]M)?)?",
    re.I,
)


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    values: dict[str, str]

    def error(self, message: str) -> HermlError:
        return HermlError(f"{self.path}, line {self.line}: {message}")


@contextmanager
def _opened(path: Path, limit: int = _LARGEST_FILE) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > limit:
            raise HermlError(f"{path} is above the limit of {limit // 10**6:,} MB for a list.")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise HermlError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise HermlError(f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    with _opened(path) as file:
        return file.read()


def read_records(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Read a list whose columns have no names: each row's line number, and its fields.

    Commas, semicolons, tabs, bars or blanks may part the fields, and rows may differ in length.
    Titles are skipped, up to the first row that is one whole number or has a number second.
    """
    return ((number, fields) for number, _, fields in _records(path, _LARGEST_FILE))


def _records(path: Path, limit: int) -> Generator[tuple[int, str | None, list[str]], None, None]:
    # `read_table` tells its separator by the header, which the benchmarks' lists do not have.
    started = False
    with _opened(path, limit) as file:
        for number, line in enumerate(file, 1):
            separator = next((mark for mark in ";\t|," if mark in line.strip()), None)
            fields = [without_decimals(f.strip(' \t\n"\ufeff\xa0')) for f in line.split(separator)]
            while fields and not fields[-1]:
                fields.pop()
            started = started or bool(_FIRST_RECORD.fullmatch(",".join(fields[:3])))
            if fields and started:
                yield number, separator, fields
    if not started:
        raise HermlError(f"{path} has no row of data.")


def read_columns(path: Path, kinds: Mapping[str, type]) -> Array:
    """Read millions of rows, as `read_records` does, into an array with a field for each column.

    `kinds` gives the columns in order, each with its type: `int`, `float` or `str`.
    """
    layout = np.dtype([(name, object if kind is str else kind) for name, kind in kinds.items()])
    with closing(_records(path, _LARGEST_LIST)) as records:
        first = next(records)
        with suppress(ValueError):  # any untidy or faulty row is left to the slow way below
            table = np.loadtxt(
                path,
                layout,
                comments=None,
                delimiter=first[1],
                skiprows=first[0] - 1,
                ndmin=1,
                encoding="utf-8-sig",
                quotechar='"',
            )
            for name in (name for name, kind in kinds.items() if kind is str):
                table[name] = [text.strip() for text in table[name]]
            if all(np.isfinite(table[name]).all() for name in kinds if kinds[name] is float):
                return table
        rows = (_typed(Row(path, n, {}), fields, kinds) for n, _, fields in chain([first], records))
        return np.fromiter(rows, layout)


def _typed(row: Row, fields: list[str], kinds: Mapping[str, type]) -> tuple[object, ...]:
    with suppress(ValueError):
        values = tuple(
            field if kind is str else kind(field.replace(",", ".") if kind is float else field)
            for kind, field in zip(kinds.values(), fields, strict=True)
        )
        if all(isinstance(value, str) or abs(value) < 2**63 for value in values):
            return values
    raise row.error(f"expected {', '.join(kinds)}; not {' '.join(fields)[:80]!r}.")


def without_decimals(text: str) -> str:
    """A whole number that a spreadsheet or data frame saved as `3.0`."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


def read_table(path: Path, columns: Sequence[str], may_be_blank: Collection[str] = ()) -> list[Row]:
    """Read the rows below the header that has these columns, in any order and letter case.

    Each row has its `line` number, and `values` by column: in lower case, with `_` for blanks.
    `row.error(message)` is a `HermlError` that names the file and the line.
    """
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
            named = zip(header, chain(cells, repeat("")), strict=False)
            row = Row(path, line, {name: cell for name, cell in named if name})
            line = start + 2 + reader.line_num
            if not any(cells) or all(
                _column_name(row.values[column]) == column for column in columns
            ):
                continue  # a blank row, or the header of a file that was appended
            if any(cells[len(header) :]):
                raise row.error(f"it has {len(cells)} fields, and the header has {len(header)}.")
            if empty := [c for c in columns if not row.values[c] and c not in may_be_blank]:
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


def as_id(row: Row, text: str) -> str:
    """A person's or a set's id, without what spreadsheets and pasting do to one."""
    if _ROUNDED.fullmatch(text):  # long ids that were rounded alike would pass for one person
        raise row.error(f"{text!r} is a long id that a spreadsheet has rounded. {_REMEDY}")
    return without_decimals(text).replace("\xa0", " ")


def folded(text: str) -> str:
    """Equal for the spellings of one value in a column, such as `Door` and `door`."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def warn_of_equal_numbers(people: Iterable[str], path: Path) -> None:
    """`007` and `7` may be two people, but are more often one whose zeros a spreadsheet dropped."""
    first_with: dict[Decimal, str] = {}
    alike = [
        f"{first} and {name}"
        for name in filter(_NUMBER.fullmatch, dict.fromkeys(people))
        if (first := first_with.setdefault(_value(name), name)) != name
    ]
    if alike:
        warn(
            f"In {path}, {some_of(alike, 3)} count as two people, though they are the same number. "
            "Has a spreadsheet changed one?"
        )


def spreadsheet_cause(name: str, keys: Iterable[str]) -> str:
    """Sentences on which of the keys a spreadsheet may have turned into `name`, if any."""
    if _NUMBER.fullmatch(name):
        kind, likely = "number", [key for key in keys if _is_shown_as(key, name)]
    else:
        kind, likely = "date", [*filter(_DATE.fullmatch, keys)] if _DATE.fullmatch(name) else []
    if not likely:
        return ""
    return (
        f" A spreadsheet such as Excel may have taken {some_of(map(repr, likely), 3)} for a "
        f"{kind}, and saved it as {name!r}. {_REMEDY}"
    )


def _is_shown_as(key: str, number: str) -> bool:
    if not _NUMBER.fullmatch(key):
        return False
    stored, shown = float(_value(key)), float(_value(number))
    mantissa, has_exponent, _ = number.lower().partition("e")
    # A spreadsheet keeps 15 digits, and saves only those that it shows.
    decimals = max(0, len(mantissa) - 2) if has_exponent else 14
    return abs(stored - shown) <= abs(shown) * 10.0**-decimals * (0.5 if has_exponent else 1)


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", "."))


def read_labels(path: Path) -> list[str]:
    labels = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # A spreadsheet may quote a cell, and pad its row with empty ones.
        if label := line.strip().rstrip(",;").strip('"').strip():
            labels.append(as_id(Row(path, number, {}), label))
    warn_of_equal_numbers(labels, path)
    return labels
