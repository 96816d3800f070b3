"""An optical switch of the twin."""

from __future__ import annotations

from controller.devices.driver import DeviceError
from controller.devices.ocs.state import OcsState
from controller.devices.ocs.switch_model import Mirrors


class TwinOcs:
    def __init__(self, mirrors: Mirrors) -> None:
        self.mirrors = mirrors
        self.answering = True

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
