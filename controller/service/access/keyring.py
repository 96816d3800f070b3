"""The stored tokens. Only a hash of each secret is kept."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from controller.model.records import Document
from controller.service.access.callers import DEFAULT_TENANT, Caller, Role


class Key(NamedTuple):
    caller: Caller
    expires_us: int | None


def digest_of(secret: str) -> str:
    # A secret is 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def keyring_of(documents: Mapping[str, Document]) -> dict[str, Key]:
    """By digest."""
    return {
        body["digest"]: Key(
            Caller(name, body["tenant"] or DEFAULT_TENANT, Role[body["role"].upper()], body.get("host", "")),
            body["expires_us"],
        )
        for name, body in documents.items()
    }
