"""How the store fails."""

from __future__ import annotations

from intents.errors import WeftError


class StoreError(WeftError):
    """The database failed. If the connection was lost while committing, the commit may have happened."""


class FencedError(StoreError):
    """Another controller has taken over, and nothing was written."""


class SchemaError(StoreError):
    """This version of Weft cannot use the database, so trying again will not help."""
