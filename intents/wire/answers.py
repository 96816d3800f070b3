"""Where admission still imports `within_batch` from."""

from intents.wire.batches import within_batch

__all__ = ["within_batch"]
