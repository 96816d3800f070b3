"""Pins the heavy pairs of running jobs, and says where collisions still cost one its rate."""

from __future__ import annotations

from controller.service.controller import Controller
from controller.service.enforcement.pinning.pinner import Pinner


def register(controller: Controller) -> Pinner:
    return Pinner(controller)
