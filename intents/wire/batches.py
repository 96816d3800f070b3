"""Errors that say which item of a repeated field is at fault."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from intents.errors import InputError


@contextmanager
def within_batch(index: int, field: str = "intents") -> Iterator[None]:
    """Makes bad input name its place in a batch."""
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, field=f"{field}[{index}].{error.field}".rstrip(".")) from None
