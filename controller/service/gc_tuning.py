"""Keeps Python's garbage collector from stopping a large controller for seconds at a time.

A full collection walks every object, and a large fabric has tens of millions that live for hours: its rules.
So whatever survives one is set aside, and looked at again only when the heap has doubled. Reference counts
still free those objects; only a cycle among them waits, and such waste cannot outgrow what is in use.
"""

from __future__ import annotations

import gc
import sys

# About 200,000 new objects, or a few hundredths of a second, for each full collection.
_THRESHOLDS = 20_000, 2, 2
_FULL = 2


def keep_pauses_short() -> None:
    """It affects the whole process, so only a process that is nothing but a controller should call it."""
    blocks_in_use = sys.getallocatedblocks()
    thorough = False

    def around_collection(phase: str, details: dict[str, int]) -> None:
        nonlocal blocks_in_use, thorough
        if details["generation"] != _FULL:
            return
        if phase == "start":
            if thorough := sys.getallocatedblocks() > 2 * blocks_in_use:
                gc.unfreeze()
        else:
            gc.freeze()
            if thorough:
                blocks_in_use = sys.getallocatedblocks()

    gc.freeze()
    gc.set_threshold(*_THRESHOLDS)
    gc.callbacks.append(around_collection)
