"""What the reconciler needs of a switch. Drivers translate; they never decide or reorder."""

from __future__ import annotations

from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import Protocol, runtime_checkable

from controller.model.capabilities import Capabilities
from controller.model.counters import CounterSample, QueueCount
from controller.model.rules import Rule, RuleKey, TrafficClass
from intents.errors import WeftError

# A probe is an Ethernet frame of this type, followed by its payload. One from a host's port is dropped.
PROBE_ETHERTYPE = 0x88B5


class DeviceError(WeftError):
    """A device is unreachable or refused something. Part of a write may have been applied."""


class SwitchListener(Protocol):
    """Called on the event loop, with the switch's node index."""

    def connected(self, switch: int) -> None:
        """The switch can be read and written, and may have lost its state."""

    def disconnected(self, switch: int, cause: str) -> None: ...

    def port_changed(self, switch: int, port: int, up: bool) -> None:
        """Also called, straight after each `connected`, for every port that is down."""

    def probe_received(self, switch: int, port: int, payload: bytes) -> None: ...

    def report_received(self, switch: int, datagram: bytes) -> None:
        """One Telemetry Report 2.0."""


class SwitchDriver(Protocol):
    """Each driver is made as `Driver(fabric, switch)`.

    One that holds every rule exactly as given may also have `async load(rules: RuleTable)`, which fills an
    empty switch in one step. If it raises DeviceError, it has changed nothing.
    """

    capabilities: Capabilities

    async def run(self, listener: SwitchListener) -> None:
        """Keeps the switch connected until cancelled. Connecting and leaving change no correct rule."""

    async def read(self) -> MutableMapping[RuleKey, Rule]:
        """Everything that is installed, from the device itself."""

    def as_installed(self, rule: Rule) -> Rule | None:
        """The rule as `read` would return it: rates rounded, and what the device lacks left out.

        None for a kind of rule that the device never holds.
        """

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        """Adds or replaces `put`, then removes `delete`, and returns once the device has acknowledged.

        Call `read` first after connecting or an error. Replacing a rule loses no packet.
        """

    async def counters(self) -> CounterSample: ...

    async def send_probe(self, port: int, payload: bytes) -> None:
        """Sends a frame in the control queue, which the switch at the far end reports as a probe."""


@runtime_checkable
class PartialReader(Protocol):
    """A driver that can read a few counters for much less than all of them."""

    async def queue_counters(self, ports: Collection[int]) -> Mapping[tuple[int, TrafficClass], QueueCount]:
        """As in `counters`, for these ports."""

    async def arrived_bytes(self, tag: int, port: int) -> int:
        """What has reached one receiver rule. Raises DeviceError if there is none."""
