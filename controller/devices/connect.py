"""Chooses a switch's driver from its endpoint. A driver's libraries load only when it is used."""

from __future__ import annotations

from controller.devices.driver import SwitchDriver
from controller.model.fabric import Fabric
from intents.errors import InputError, did_you_mean

DRIVERS = ("bmv2", "ovs", "bgp")


def make_driver(fabric: Fabric, switch: int) -> SwitchDriver:
    """For a switch that has an endpoint. The others get theirs from the twin."""
    driver = fabric.endpoints[switch].driver
    if driver == "bmv2":
        from controller.devices.bmv2.driver import Bmv2Driver

        return Bmv2Driver(fabric, switch)
    if driver == "ovs":
        from controller.devices.ovs.driver import OvsDriver

        return OvsDriver(fabric, switch)
    if driver == "bgp":
        from controller.devices.bgp.driver import BgpDriver

        return BgpDriver(fabric, switch)
    raise InputError(
        f"the driver {driver!r} is not one of {', '.join(DRIVERS)}{did_you_mean(driver, DRIVERS)}",
        field=f"switches.{fabric.names[switch]}.endpoint",
    )
