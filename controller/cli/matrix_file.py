"""Reads a traffic matrix from CSV, with the columns `source`, `destination` and `bps`."""

from __future__ import annotations

import csv
import math
import os
import re
from pathlib import Path
from typing import NamedTuple

from controller.model.spreadsheet import from_cell
from intents.errors import InputError
from intents.syntax.units import parse_rate
from intents.text import read_text

COLUMNS = ("source", "destination", "bps")
_MOST_BPS = 2**62


class MatrixRow(NamedTuple):
    source: str
    destination: str
    bps: int
    line: int


def read_matrix(path: str | Path) -> list[MatrixRow]:
    """Takes commas, semicolons or tabs. It ignores a title, further columns, blank lines and `#` comments."""
    file, lines = os.fspath(path), read_text(path).split("\n")
    headers = (
        (index, delimiter, names)
        for index, line in enumerate(lines)
        for delimiter in ",;\t"
        if set(COLUMNS) <= set(names := _names(line, delimiter))
    )
    if not (header := next(headers, None)):
        raise InputError(f"has no line that names the columns {', '.join(COLUMNS)}", file=file)
    index, delimiter, names = header
    if twice := [column for column in COLUMNS if names.count(column) > 1]:
        raise InputError(f"two columns are named {twice[0]!r}", file=file, line=index + 1)
    reader = csv.reader(
        (f"{line}\n" for line in lines[index + 1 :]), delimiter=delimiter, skipinitialspace=True
    )
    rows = []
    try:
        for cells in ([from_cell(cell.strip()) for cell in row] for row in reader):
            if not any(cells) or cells[0].startswith(("#", "```")):
                continue
            if any(cells[len(names) :]):
                raise InputError(f"the header has {len(names)} cells, and this line has more")
            row = dict(zip(names, cells, strict=False))
            if lacking := [column for column in COLUMNS if not row.get(column)]:
                raise InputError(f"the column {lacking[0]!r} is empty")
            bps = _bps(row["bps"], decimal_comma=delimiter == ";")
            rows.append(MatrixRow(row["source"], row["destination"], bps, index + 1 + reader.line_num))
    except (InputError, csv.Error) as error:
        raise InputError(str(error), file=file, line=index + 1 + reader.line_num) from None
    if not rows:
        raise InputError("has no rows below its header", file=file)
    return rows


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip().casefold() for cell in cells]


def _bps(text: str, decimal_comma: bool) -> int:
    if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        raise InputError(f"{text!r} may be a fraction or thousands; write it without a separator")
    grouped = re.fullmatch(r"[1-9]\d{0,2}((,\d{3})+|( \d{3})+|(\.\d{3}){2,})", text)
    plain = re.sub(r"\D", "", text) if grouped else text.replace(",", ".") if decimal_comma else text
    try:
        bps = float(plain)
    except ValueError:
        bps = parse_rate(text)
    if not (math.isfinite(bps) and 0 <= bps < _MOST_BPS):
        raise InputError(f"{text!r} is not a rate of zero or more")
    return round(bps)
