"""The errors that Weft raises on purpose."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_LONGEST_QUOTE = 300


class WeftError(Exception):
    """Something failed, and the message says why. The CLI exits 1."""


class InputError(WeftError, ValueError):
    """Bad input, which changed nothing. The CLI exits 2 and the API answers INVALID_ARGUMENT."""

    def __init__(self, cause: str, *, field: str = "", file: str = "", line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.field = field
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = self.file
        if self.line is not None:
            place = f"{place}:{self.line}" if place else f"line {self.line}"
        return ": ".join(part for part in (place, self.field, self.cause) if part)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def quoted(text: str) -> str:
    """Input, for a message."""
    return repr(shortened(text, _LONGEST_QUOTE))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing when no known word is close."""
    if len(word) > _LONGEST_QUOTE:
        return ""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""
