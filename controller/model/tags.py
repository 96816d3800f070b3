"""A packet's tag says which intent it belongs to, and which of that intent's streams."""

from __future__ import annotations

STREAM_BITS = 18
# A tag has 40 bits, so it cannot hold an intent's whole number. No two live intents have the same slot.
SLOTS = 1 << (40 - STREAM_BITS)


def slot_of(number: int) -> int:
    return number % SLOTS


def stream_tag(number: int, stream: int) -> int:
    return slot_of(number) << STREAM_BITS | stream


def tag_owner(tag: int) -> int:
    """The slot of the intent that a tag belongs to."""
    return tag >> STREAM_BITS
