"""Reads a traffic matrix from CSV: the columns `source`, `destination` and `bps`, or a square table."""

from __future__ import annotations

import csv
import math
import os
import re
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from controller.cli.output import say
from controller.model.spreadsheet import from_cell
from intents.errors import InputError
from intents.syntax.units import parse_rate
from intents.text import read_text, unfenced

COLUMNS = ("source", "destination", "bps")
_TIME_COLUMNS = ("time", "timestamp", "datetime", "date", "ts", "t", "epoch", "interval", "step")
_TITLE_LINES = 20
_MOST_BPS = 2**62


class MatrixRow(NamedTuple):
    source: str
    destination: str
    bps: int
    line: int


def read_matrix(path: str | Path) -> list[MatrixRow]:
    """Takes commas, semicolons or tabs. It ignores a title, further columns, blank lines and `#` comments."""
    file, lines = os.fspath(path), unfenced(read_text(path)).split("\n")
    headers = (
        (index, delimiter, names)
        for index, line in enumerate(lines)
        for delimiter in ",;\t"
        if set(COLUMNS) <= set(names := [cell.casefold() for cell in _cells(line, delimiter)])
    )
    if header := next(headers, None):
        rows = _listed_pairs(file, lines, *header)
    elif header := _square_header(lines):
        rows = _square(file, lines, *header)
    else:
        cause = f"has no line that names the columns {', '.join(COLUMNS)}, and is not a square table of names"
        raise InputError(cause, file=file)
    if not rows:
        raise InputError("has no rows below its header", file=file)
    return rows


def _below(file: str, lines: list[str], index: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is below the header and has content."""
    reader = csv.reader(
        (f"{line}\n" for line in islice(lines, index + 1, None)), delimiter=delimiter, skipinitialspace=True
    )
    try:
        for cells in ([from_cell(cell.strip()) for cell in row] for row in reader):
            if any(cells) and not cells[0].startswith(("#", "```")):
                yield index + 1 + reader.line_num, cells
    except csv.Error as error:
        raise InputError(str(error), file=file, line=index + 1 + reader.line_num) from None


def _listed_pairs(
    file: str, lines: list[str], index: int, delimiter: str, names: list[str]
) -> list[MatrixRow]:
    """Rows of one pair add up. Where they are of different times, the pair's busiest time counts."""
    if twice := [column for column in COLUMNS if names.count(column) > 1]:
        raise InputError(f"two columns are named {twice[0]!r}", file=file, line=index + 1)
    times = [name for name in names if re.split(r"[\W_]", name)[0] in _TIME_COLUMNS]
    pairs: dict[tuple[str, str], dict[tuple[str, ...], list[MatrixRow]]] = {}
    for line, cells in _below(file, lines, index, delimiter):
        row = dict(zip(names, cells, strict=False))
        try:
            if any(cells[len(names) :]):
                raise InputError(f"the header has {len(names)} cells, and this line has more")
            if lacking := [column for column in COLUMNS if not row.get(column)]:
                raise InputError(f"the column {lacking[0]!r} is empty")
            found = MatrixRow(row["source"], row["destination"], _bps(row["bps"], delimiter == ";"), line)
        except InputError as error:
            raise InputError(error.cause, file=file, line=line) from None
        pairs.setdefault(found[:2], {}).setdefault(tuple(row.get(name, "") for name in times), []).append(
            found
        )
    if any(len(by_time) > 1 for by_time in pairs.values()):
        say(f"{file}: pairs repeat at different values of {times[0]!r}; took each pair's peak.")
    peaks = [max(each.values(), key=lambda rows: sum(row.bps for row in rows)) for each in pairs.values()]
    if again := next((rows[1] for rows in peaks if len(rows) > 1), None):
        say(
            f"{file}:{again.line}: the pair {again.source} to {again.destination} is repeated; added up the "
            "rows of each pair. If they are samples, give them a column `time`."
        )
    return sorted((row for rows in peaks for row in rows), key=lambda row: row.line)


def _square_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """A header that names the nodes, after an empty corner or above a row of one of them."""
    for (index, line), delimiter in product(enumerate(lines[:_TITLE_LINES]), ",;\t"):
        names = _cells(line, delimiter)
        while names and not names[-1]:
            names.pop()
        if len(names) > 2 and all(names[1:]) and not line.startswith("#"):
            below = (_cells(each, delimiter) for each in lines[index + 1 : index + _TITLE_LINES])
            first = next((cells[0] for cells in below if any(cells) and not cells[0].startswith("#")), "")
            if first in names[1:] or (first and not names[0]):
                return index, delimiter, names[1:]
    return None


def _square(file: str, lines: list[str], index: int, delimiter: str, names: list[str]) -> list[MatrixRow]:
    """Each row is a source, and each column a destination."""
    if len(set(names)) < len(names):
        raise InputError(f"two columns are named {max(names, key=names.count)!r}", file=file, line=index + 1)
    rows, seen = [], set()
    for line, (source, *cells) in _below(file, lines, index, delimiter):
        try:
            if source in seen:
                raise InputError(f"two rows are named {source!r}")
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise InputError(f"the header has {len(names) + 1} cells, and this line has {len(cells) + 1}")
            seen.add(source)
            rows += [
                MatrixRow(source, destination, _bps(cell, delimiter == ";"), line)
                for destination, cell in zip(names, cells, strict=False)
                if cell not in ("", "-")
            ]
        except InputError as error:
            raise InputError(error.cause, file=file, line=line) from None
    return rows


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [from_cell(cell.strip()) for cell in cells]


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
