"""While `Settings.pause_file` exists, switches are read but not written, so a class can edit them by hand."""

from __future__ import annotations

import asyncio
from pathlib import Path

from controller.devices.reconciler import Reconciler

_POLL_S = 0.1


async def audit_after_each_pause(file: Path | None, reconciler: Reconciler) -> None:
    was_paused = False
    while file:
        paused = await asyncio.to_thread(file.exists)
        if was_paused and not paused:
            await reconciler.audit()
        was_paused = paused
        await asyncio.sleep(_POLL_S)
