"""Keeps Python's garbage collector from stopping a large controller for seconds at a time.

A full collection walks every object, and a large fabric has tens of millions that live for hours: its rules.
So whatever survives one is set aside, and looked at again only when the heap has doubled. Reference counts
still free those objects; only a cycle among them waits, and such waste cannot outgrow what is in use.

A large batch that was made while the collector was off, such as new routes, is set aside unseen.
"""

from __future__ import annotations

import gc
import sys

# About 200,000 new objects, or a few hundredths of a second, for each full collection.
_THRESHOLDS = 20_000, 2, 2
_FULL = 2
_LARGE_BATCH = 5 * _THRESHOLDS[0]


def keep_pauses_short() -> None:
    """It affects the whole process, so only a process that is nothing but a controller should call it."""
    blocks_in_use = sys.getallocatedblocks()
    thorough = False

    def has_doubled() -> bool:
        return sys.getallocatedblocks() > 2 * blocks_in_use

    def around_collection(phase: str, details: dict[str, int]) -> None:
        nonlocal blocks_in_use, thorough
        if details["generation"] != _FULL:
            if phase == "start" and gc.get_count()[0] > _LARGE_BATCH and not has_doubled():
                gc.freeze()
            return
        if phase == "start":
            if thorough := has_doubled():
                gc.unfreeze()
        else:
            gc.freeze()
            if thorough:
                blocks_in_use = sys.getallocatedblocks()

    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(around_collection)
