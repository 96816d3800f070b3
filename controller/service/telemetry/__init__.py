"""Reads every switch in turn, keeps what was measured, and answers questions about it."""

from __future__ import annotations

from controller.service.controller import Controller
from controller.service.telemetry.measurement import Telemetry

__all__ = ["Telemetry", "register"]


def register(controller: Controller) -> Telemetry:
    return Telemetry(controller)
