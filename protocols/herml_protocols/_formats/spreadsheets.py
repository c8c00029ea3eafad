"""Ids that a spreadsheet took for numbers or dates, and saved as something else."""

import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

from .._runtime.messages import some_of
from ..hookspecs import warn
from .csv_files import Row

_REMEDY = "Import that column as text, and save the file again."
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?(e[+-]?\d{1,3})?", re.I)
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+[1-9]\d")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.]\d{{1,4}}){{1,2}}|(\d+[-/. ]*)?{_MONTH}[-/., \d]*)([ T][\d:]+( [AP]M)?)?",
    re.I,
)


def refuse_rounded(row: Row, name: str) -> None:
    """Long ids that were rounded alike would pass for one person."""
    if _ROUNDED.fullmatch(name):
        raise row.error(f"{name!r} is a long id that a spreadsheet has rounded. {_REMEDY}")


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
