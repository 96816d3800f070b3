"""Reads a text file however an editor or a shell saved it."""

from __future__ import annotations

import codecs
import os
import sys
import unicodedata
from pathlib import Path

from intents.errors import InputError

STANDARD_INPUT = "-"

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file, or of standard input for "-", with LF line ends."""
    return decode(read_bytes(path), file=os.fspath(path))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    if os.fspath(path) == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=os.fspath(path)) from None


def decode(data: bytes, *, file: str = "") -> str:
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8" or b"\0" in data:
            raise InputError("is not a text file, or is cut short", file=file) from None
        # Guessing a legacy code page would silently change names.
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{data[error.start]:02x} is not UTF-8; save the file as UTF-8"
        raise InputError(cause, file=file, line=line) from None
    if "\0" in text:
        raise InputError("is not a text file", file=file)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return tidy(text.removesuffix("\x1a"))


def tidy(text: str) -> str:
    """Undoes what pasting adds unseen, so that names which look the same are the same."""
    if text.isascii():
        return text
    for unseen, plain in (("\ufeff", ""), ("\u200b", ""), ("\u00a0", " "), ("\u202f", " "), ("\u2009", " ")):
        text = text.replace(unseen, plain)
    return unicodedata.normalize("NFC", text)


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark: every format here is mostly ASCII, whose high bytes are zero.
    head = data[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
