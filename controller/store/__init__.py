"""The database: the authority on topology, intents, grants and events."""

from controller.store.errors import FencedError, StoreError
from controller.store.store import Store

__all__ = ["FencedError", "Store", "StoreError"]
