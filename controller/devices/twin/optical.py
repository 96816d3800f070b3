"""An optical switch of the twin."""

from __future__ import annotations

from typing import TYPE_CHECKING

from controller.devices.driver import DeviceError
from controller.devices.ocs.driver import OcsState
from controller.devices.ocs.mirrors import Mirrors, PortPair
from controller.model.time import Clock

if TYPE_CHECKING:
    from controller.devices.twin.network import Twin


class TwinOcs:
    def __init__(self, twin: Twin, ocs: int, clock: Clock) -> None:
        self.mirrors = Mirrors(twin.fabric.ocs_timing[ocs], clock, self._repatch)
        self.answering = True
        self._twin = twin
        self._ocs = ocs

    async def read(self) -> OcsState:
        self._answer()
        # Their timer may have ended with the event loop of an earlier controller.
        self.mirrors.settle()
        return OcsState(dict(self.mirrors.cross_connects), frozenset(self.mirrors.failed_ports))

    async def connect(self, source: int, target: int) -> None:
        self._answer()
        try:
            self.mirrors.connect(source, target)
        except ValueError as error:
            raise DeviceError(str(error)) from None

    async def disconnect(self, source: int) -> None:
        self._answer()
        self.mirrors.disconnect(source)

    async def close(self) -> None:
        """The twin outlives its controller."""

    def _answer(self) -> None:
        if not self.answering:
            raise DeviceError("it does not answer")

    def _repatch(self, darkened: set[PortPair], lit: set[PortPair]) -> None:
        fabric, links = self._twin.fabric, self._twin.fabric.links_from(self._ocs)
        fibre_at = dict(zip(fabric.link_port[links].tolist(), (links >> 1).tolist(), strict=True))
        for a, b in darkened:
            if a in fibre_at and b in fibre_at:
                self._twin.disconnect(fibre_at[a])
        for a, b in lit:
            if a in fibre_at and b in fibre_at:
                self._twin.connect(fibre_at[a], fibre_at[b])
