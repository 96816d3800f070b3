"""Reads a traffic matrix from CSV, with the columns `source`, `destination` and `bps`."""

from __future__ import annotations

import csv
import io
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from intents.errors import InputError
from intents.text import read_text
from intents.units import parse_rate

COLUMNS = ("source", "destination", "bps")
_MOST_BPS = 2**62


class MatrixRow(NamedTuple):
    source: str
    destination: str
    bps: int
    line: int


def read_matrix(path: str | Path) -> list[MatrixRow]:
    """Takes commas, semicolons or tabs, and ignores further columns, blank lines and `#` comments."""
    file, text = os.fspath(path), read_text(path)
    header = next((line for line in text.splitlines() if not _is_idle(line) and not _is_hint(line)), "")
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    places: list[int] = []
    rows = []
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            if _is_idle("".join(cells)) or (not places and _is_hint(cells[0])):
                continue
            if not places:
                places, width = _places([cell.casefold() for cell in cells]), len(cells)
                continue
            if len(cells) <= max(places) or any(cells[width:]) or not all(cells[place] for place in places):
                raise InputError(f"expected {width} cells, with a source, a destination and a rate")
            source, destination, rate = (cells[place] for place in places)
            rows.append(MatrixRow(source, destination, _bps(rate), reader.line_num))
    except (InputError, csv.Error) as error:
        raise InputError(str(error), file=file, line=reader.line_num) from None
    if not rows:
        raise InputError(f"has no rows of {','.join(COLUMNS)}", file=file)
    return rows


def _is_idle(line: str) -> bool:
    return not line.strip(" ,;\t") or line.lstrip().startswith("#")


def _is_hint(line: str) -> bool:
    """Excel may begin a file with `sep=;`."""
    return bool(re.fullmatch("sep=.?", line))


def _places(header: list[str]) -> list[int]:
    for column in COLUMNS:
        if header.count(column) != 1:
            raise InputError(
                f"the first line must name the column {column!r} once, as in {','.join(COLUMNS)}"
            )
    return [header.index(column) for column in COLUMNS]


def _bps(text: str) -> int:
    try:
        bps = float(text)
    except ValueError:
        bps = parse_rate(text)
    if not (math.isfinite(bps) and 0 <= bps < _MOST_BPS):
        raise InputError(f"{text!r} is not a rate of zero or more")
    return round(bps)
