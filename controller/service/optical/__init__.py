"""Makes and breaks optical circuits as the calendar says.

calendar ─► due circuits ─► Patcher (one for each optical switch) ─► stages, stored ─► intents' conditions
    ▲                          │ troubles
    └──── CircuitManager ◄─────┘ replans around faults, and moves the mesh on
"""

from __future__ import annotations

from controller.service.controller import Controller
from controller.service.optical.manager import CircuitManager

__all__ = ["CircuitManager", "register"]


def register(controller: Controller) -> CircuitManager:
    controller.honoured.add("circuits")
    return CircuitManager(controller)
