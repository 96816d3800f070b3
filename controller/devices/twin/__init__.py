"""A simulated fabric that knows only its cables and the rules written to its switches."""

from controller.devices.twin.flows import FlowRates, OfferedFlow
from controller.devices.twin.network import Twin

__all__ = ["FlowRates", "OfferedFlow", "Twin"]
