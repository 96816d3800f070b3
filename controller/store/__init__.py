"""The database: the authority on topology, intents, grants and events."""

from controller.store.errors import FencedError, StoreError
from controller.store.periods import PeriodTable
from controller.store.store import Store

__all__ = ["FencedError", "PeriodTable", "Store", "StoreError"]
