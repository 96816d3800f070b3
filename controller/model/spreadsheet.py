"""CSV that a spreadsheet opens as text, whatever users have named things."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence

_FORMULA_STARTS = tuple("=+-@\t\r\n＝＋－＠")


def to_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons does not find a formula inside a cell.
    csv.writer(text, lineterminator="\n").writerow(columns)
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def from_cell(cell: str) -> str:
    """Undoes the apostrophe that `to_csv` puts before a would-be formula."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def _is_formula(text: str) -> bool:
    return text.lstrip(" '").startswith(_FORMULA_STARTS)
