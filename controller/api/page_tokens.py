"""Page and resume tokens. Clients must not read them, so their contents can change."""

from __future__ import annotations

import base64
import hashlib
import struct

from intents.errors import InputError

_CHECK_BYTES = 6


def seal(purpose: str, *numbers: int) -> str:
    """A token that `unseal` accepts only for the same purpose."""
    body = struct.pack(f">{len(numbers)}Q", *numbers)
    return base64.urlsafe_b64encode(_check(purpose, body) + body).decode()


def unseal(purpose: str, token: str, field: str) -> tuple[int, ...]:
    try:
        raw = base64.urlsafe_b64decode(token)
    except ValueError:
        raw = b""
    check, body = raw[:_CHECK_BYTES], raw[_CHECK_BYTES:]
    if check != _check(purpose, body):
        raise InputError("this token did not come from the same call with the same filters", field=field)
    return tuple(number for (number,) in struct.iter_unpack(">Q", body))


def _check(purpose: str, body: bytes) -> bytes:
    return hashlib.sha256(purpose.encode() + b"\0" + body).digest()[:_CHECK_BYTES]
