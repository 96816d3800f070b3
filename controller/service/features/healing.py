"""Failure detection, repair and drains. The parts are in `controller.service.healing`."""

from __future__ import annotations

from controller.service.controller import Controller
from controller.service.healing import Healing


def register(controller: Controller) -> Healing:
    return Healing(controller)
