"""A simulated fabric that knows only its cables and the rules written to its switches."""

from controller.devices.twin.flows import Flow, Outcome
from controller.devices.twin.network import Twin

__all__ = ["Flow", "Outcome", "Twin"]
