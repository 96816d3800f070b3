"""While `Settings.pause_file` exists, switches are read but not written, so a class can edit them by hand."""

from __future__ import annotations

import asyncio

from controller.service.controller import Controller

_POLL_S = 0.1


def register(controller: Controller) -> None:
    file = controller.settings.pause_file
    if file is None:
        return

    async def audit_after_each_pause() -> None:
        was_paused = False
        while True:
            paused = file.exists()
            if was_paused and not paused:
                await controller.switches.reconciler.audit()
            was_paused = paused
            await asyncio.sleep(_POLL_S)

    controller.add_task(audit_after_each_pause)
