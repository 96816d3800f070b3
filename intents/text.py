"""Reads a text file however an editor or a shell saved it."""

from __future__ import annotations

import json
import os
import re
import sys
import unicodedata
from pathlib import Path

from intents.errors import InputError

STANDARD_INPUT = "-"
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[ \t]*[\w.+-]*[ \t]*$", re.MULTILINE)


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a file, or of standard input for "-", with LF line ends."""
    text = decode(read_bytes(path), file=os.fspath(path))
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return tidy(text.removesuffix("\x1a"))


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    if os.fspath(path) == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=os.fspath(path)) from None


def decode(data: bytes, *, file: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        cause = f"byte 0x{error.object[error.start]:02x} is not {error.encoding.upper()} ({error.reason})"
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{cause}; save the file as UTF-8", file=file, line=line) from None
    if "\0" in text:
        raise InputError("is not a text file", file=file)
    return text


def unfenced(text: str) -> str:
    """Blanks the Markdown fence around a text that was copied from a page. Lines keep their numbers."""
    opening = _FENCE.match(text, text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1)
    if opening is None:
        return text
    closing = _FENCE.match(text, max(text.rstrip().rfind("\n") + 1, opening.end()))
    return text[: opening.start()] + text[opening.end() : closing.start() if closing else None]


def refuse_fences(text: str, file: str) -> None:
    """For a fence with something outside it, which may be prose or may be meant."""
    if fence := _FENCE.search(text):
        cause = f"{fence[0].strip()} is a Markdown fence; keep only what is inside the fences"
        raise InputError(cause, file=file, line=text.count("\n", 0, fence.start()) + 1)


def tidy(text: str) -> str:
    """Undoes what pasting adds unseen, so that names which look the same are the same."""
    if text.isascii():
        return text
    for unseen, plain in (("\ufeff", ""), ("\u200b", ""), ("\u00a0", " "), ("\u202f", " "), ("\u2009", " ")):
        text = text.replace(unseen, plain)
    return unicodedata.normalize("NFC", text)
