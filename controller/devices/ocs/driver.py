"""What the controller needs of an optical switch.

Ports are numbered as in the topology. Each has an input and an output, and a cross-connect leads one port's
input to another's output, so a duplex circuit is two of them.
"""

from __future__ import annotations

from typing import Protocol

from controller.devices.ocs.options import read_options
from controller.devices.ocs.state import OcsState
from controller.model.fabric import Fabric
from intents.errors import InputError, did_you_mean

__all__ = ["OcsDriver", "OcsState", "make_ocs_driver"]

DRIVERS = ("polatis",)


class OcsDriver(Protocol):
    """Each call may be repeated. After a DeviceError, a write may or may not have been applied."""

    async def read(self) -> OcsState: ...

    async def connect(self, source: int, target: int) -> None: ...

    async def disconnect(self, source: int) -> None: ...

    async def close(self) -> None: ...


def make_ocs_driver(fabric: Fabric, ocs: int) -> OcsDriver:
    """For an optical switch that has an endpoint."""
    driver = fabric.endpoints[ocs].driver
    if driver not in DRIVERS:
        raise InputError(
            f"the driver {driver!r} is not one of {', '.join(DRIVERS)}{did_you_mean(driver, DRIVERS)}",
            field=f"ocs.{fabric.names[ocs]}.endpoint",
        )
    # aiohttp loads only when it is used.
    from controller.devices.ocs.polatis import PolatisDriver

    return PolatisDriver(read_options(fabric, ocs))
