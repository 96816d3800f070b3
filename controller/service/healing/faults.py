"""Which cables count as failed, from the signs that the detectors give.

A cable fails at its first sign. It returns once it has had none for a hold time, and the switches at its
ends can be programmed. The hold grows with each recent return, so a flapping cable stays out.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.model.time import SECOND_US, Clock

FIRST_HOLD_US = SECOND_US
LONGEST_HOLD_US = 60 * SECOND_US
FLAP_MEMORY_US = 300 * SECOND_US
_RETURNS_FORGIVEN = 2


class Reason(StrEnum):
    """Of several signs on a cable, the one listed first explains it."""

    SWITCH_DOWN = "SWITCH_DOWN"
    PORT_DOWN = "PORT_DOWN"
    MISWIRED = "MISWIRED"
    SILENT = "SILENT"
    FLAPPING = "FLAPPING"


class Sign(NamedTuple):
    reason: Reason
    message: str
    # The one that is down, for SWITCH_DOWN.
    switch: int | None = None


class CableFault(NamedTuple):
    """It is stored as a list, so a new field goes last, with a default."""

    reason: Reason
    message: str
    since_us: int
    switch: int | None = None

    @property
    def sign(self) -> Sign:
        return Sign(self.reason, self.message, self.switch)


class FaultTracker:
    """`changed` is called whenever `by_cable` changes. `is_ready` takes a node."""

    def __init__(
        self,
        fabric: Fabric,
        clock: Clock,
        remembered: Mapping[int, CableFault],
        is_ready: Callable[[int], bool],
        changed: Callable[[], None],
    ) -> None:
        self.by_cable = dict(remembered)
        self._fabric = fabric
        self._clock = clock
        self._is_ready = is_ready
        self._changed = changed
        # By cable, and then by who gave the sign.
        self._signs: dict[int, dict[Hashable, Sign]] = {}
        self._quiet_since_us = dict.fromkeys(remembered, clock())
        self._returns_us: dict[int, list[int]] = {}

    def has(self, cable: int, witness: Hashable) -> bool:
        return witness in self._signs.get(cable, ())

    def accuse(self, cable: int, witness: Hashable, sign: Sign) -> None:
        self._signs.setdefault(cable, {})[witness] = sign
        self._quiet_since_us.pop(cable, None)
        self._explain(cable)

    def clear(self, cable: int, witness: Hashable, *, is_return: bool = True) -> None:
        """Without `is_return` the sign is only withdrawn until it is given again, which is no flap."""
        signs = self._signs.get(cable, {})
        if signs.pop(witness, None) is None:
            return
        if signs:
            self._explain(cable)
            return
        del self._signs[cable]
        now_us = self._quiet_since_us[cable] = self._clock()
        if is_return:
            recent = [at for at in self._returns_us.get(cable, ()) if now_us - at < FLAP_MEMORY_US]
            self._returns_us[cable] = recent = [*recent[-16:], now_us]
            if len(recent) > _RETURNS_FORGIVEN:
                self._set(cable, Sign(Reason.FLAPPING, f"{self._fabric.describe_cable(cable)} is flapping"))

    def restart_holds(self, cables: Iterable[int]) -> None:
        """Gives a switch that has just connected the time to say which of its ports are down."""
        for cable in self._quiet_since_us.keys() & cables:
            self._quiet_since_us[cable] = self._clock()

    def release_quiet(self) -> None:
        now_us, fabric = self._clock(), self._fabric
        for cable, since_us in list(self._quiet_since_us.items()):
            if since_us > now_us:  # The clock was set back.
                self._quiet_since_us[cable] = now_us
            elif (
                now_us - since_us >= self._hold_us(cable)
                and self._is_ready(fabric.end_a.item(cable))
                and self._is_ready(fabric.end_b.item(cable))
            ):
                del self._quiet_since_us[cable], self.by_cable[cable]
                self._changed()

    def _hold_us(self, cable: int) -> int:
        flaps = len(self._returns_us.get(cable, ())) - _RETURNS_FORGIVEN
        return min(FIRST_HOLD_US << flaps + 1, LONGEST_HOLD_US) if flaps > 0 else FIRST_HOLD_US

    def _explain(self, cable: int) -> None:
        self._set(cable, min(self._signs[cable].values(), key=lambda sign: list(Reason).index(sign.reason)))

    def _set(self, cable: int, sign: Sign) -> None:
        old = self.by_cable.get(cable)
        # A flapping cable keeps that name through its downs, or each one would be announced.
        if old and (old.sign == sign or (old.reason is Reason.FLAPPING and sign.reason is Reason.PORT_DOWN)):
            return
        since_us = old.since_us if old else self._clock()
        self.by_cable[cable] = CableFault(sign.reason, sign.message, since_us, sign.switch)
        self._changed()
