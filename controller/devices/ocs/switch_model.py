"""A model of an optical switch, shared by the twin and the lab's emulator."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from controller.model.fabric import OcsTiming
from controller.model.time import Clock

# Two ports, the lower first.
PortPair: TypeAlias = tuple[int, int]

# The clock may be stepped, so it is read this often while a link is coming up.
_TICK_S = 0.02


class Mirrors:
    """A link is lit once both its cross-connects have stood for the dark time, and goes dark at once.

    Use it on an event loop. `repatch` is given the pairs that went dark, and those that lit up.
    """

    def __init__(
        self, timing: OcsTiming, clock: Clock, repatch: Callable[[set[PortPair], set[PortPair]], None]
    ) -> None:
        self.cross_connects: dict[int, int] = {}
        self.lit: set[PortPair] = set()
        # These pass no light. The switch reports the failed ones, and knows nothing of the dark ones.
        self.failed_ports: set[int] = set()
        self.dark_ports: set[int] = set()
        self._dark_us = timing.switching_us + timing.link_up_us
        self._clock = clock
        self._repatch = repatch
        self._aligned_us: dict[PortPair, int] = {}
        self._timer: asyncio.TimerHandle | None = None

    def connect(self, source: int, target: int) -> None:
        """Raises ValueError if another input has that output."""
        for other, taken in self.cross_connects.items():
            if taken == target and other != source:
                raise ValueError(f"the output of port {target} is in use by port {other}")
        self.cross_connects[source] = target
        self.settle()

    def disconnect(self, source: int) -> None:
        self.cross_connects.pop(source, None)
        self.settle()

    def settle(self) -> None:
        """Call this after changing an attribute."""
        now_us, unlit = self._clock(), self.failed_ports | self.dark_ports
        self._aligned_us = {
            (a, b): self._aligned_us.get((a, b), now_us)
            for a, b in self.cross_connects.items()
            if a < b and self.cross_connects.get(b) == a and a not in unlit and b not in unlit
        }
        lit = {
            pair
            for pair, since_us in self._aligned_us.items()
            if pair in self.lit or now_us - since_us >= self._dark_us
        }
        before, self.lit = self.lit, lit
        if self._timer:
            self._timer.cancel()
        if len(lit) < len(self._aligned_us):
            self._timer = asyncio.get_running_loop().call_later(_TICK_S, self.settle)
        if lit != before:
            self._repatch(before - lit, lit - before)
