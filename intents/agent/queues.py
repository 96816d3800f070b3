"""A NIC's floors, as HTB classes.

    root ─► trunk, at the NIC's speed ─┬─► best effort
                                       ├─► the control share
                                       └─► a class for each stream that the NIC sends

Each class is sure of its own rate, and all that want more take turns at what is idle. A stream has one class
whatever its rate, so the host never reorders it. A limit is the class's ceiling, which slows a sender down
instead of losing its packets.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from intents.agent.system import ETHERNET_HEADER_BYTES, AgentError, HostInterface, ask, run
from intents.proto.weft.v1.agent_service_pb2 import NicPolicy

# "WF". Only this tells Weft's queueing from anybody else's.
HANDLE = "5746:"
_TRUNK, BEST_EFFORT, SECONDARY = 1, 2, 3
_FIRST_STREAM, _STREAMS = 0x10, 65_519
# HTB refuses a rate of zero.
_LEAST_BPS = 1000
# Covers a timer that fires late.
_BURST_S = 0.01
_MOST_BURST_BYTES = 1 << 30


class HtbClass(NamedTuple):
    rate_bps: int
    ceiling_bps: int


def stream_classes(nic: NicPolicy) -> dict[int, int]:
    """By tag. They follow from the tags, so a stream keeps its class as others come and go."""
    tags = sorted({share.tag for booking in nic.bookings for share in booking.senders})
    if len(tags) > _STREAMS:
        raise AgentError(f"it sends {len(tags):,} streams, and HTB has room for {_STREAMS:,}")
    taken: dict[int, int] = {}
    for tag in tags:
        place = tag * 0x9E3779B1 % _STREAMS
        while place in taken:
            place = (place + 1) % _STREAMS
        taken[place] = tag
    return {tag: _FIRST_STREAM + place for place, tag in taken.items()}


def classes_of(nic: NicPolicy, by_tag: Mapping[int, int]) -> dict[int, HtbClass]:
    speed = nic.speed_bps
    classes = {
        _TRUNK: HtbClass(speed, speed),
        BEST_EFFORT: HtbClass(0, speed),
        SECONDARY: HtbClass(nic.secondary_floor_bps, speed),
    }
    for share in (share for booking in nic.bookings for share in booking.senders):
        ceiling = min(share.limit_bps or speed, speed)
        classes[by_tag[share.tag]] = HtbClass(min(share.rate_bps, ceiling), ceiling)
    return classes


def class_id(minor: int) -> str:
    return f"{HANDLE}{minor:x}"


class Qdiscs:
    """What the host's interfaces have at one moment."""

    def __init__(self) -> None:
        self._all: list[dict[str, Any]] = ask("tc", "qdisc", "show")
        self.own = {
            each["dev"]
            for each in self._all
            if (each["handle"], each["kind"], each.get("root")) == (HANDLE, "htb", True)
        }

    def check_free(self, interface: HostInterface) -> None:
        """The kernel's defaults have the handle 0, and come back by themselves when Weft's root goes."""
        for each in self._all if interface.name not in self.own else ():
            is_egress = each["kind"] not in ("ingress", "clsact")
            if each["dev"] == interface.name and each["handle"] != "0:" and is_egress:
                raise AgentError(
                    f"{interface.name} has a qdisc that someone else set up ({each['kind']} "
                    f"{each['handle']}); remove it, or run the agent with --no-queues"
                )


def put(interface: HostInterface, classes: Mapping[int, HtbClass], has_root: bool) -> None:
    device, frame = _device(interface), interface.mtu + ETHERNET_HEADER_BYTES

    def bucket(rate: str, burst: str, bps: int) -> str:
        size = min(max(round(bps * _BURST_S / 8), 2 * frame), _MOST_BURST_BYTES)
        return f"{rate} {max(bps, _LEAST_BPS)}bit {burst} {size}"

    # `add` fails if somebody has set up a root meanwhile.
    lines = [] if has_root else [f"qdisc add dev {device} root handle {HANDLE} htb default {BEST_EFFORT:x}"]
    for minor, (rate_bps, ceiling_bps) in classes.items():
        parent = HANDLE if minor == _TRUNK else class_id(_TRUNK)
        lines.append(
            f"class replace dev {device} parent {parent} classid {class_id(minor)} htb "
            f"{bucket('rate', 'burst', rate_bps)} {bucket('ceil', 'cburst', ceiling_bps)} quantum {frame}"
        )
    _batch(lines)


def listing(interface: HostInterface) -> str:
    # Before iproute2 6.3, classes have no JSON form.
    return run("tc", "class", "show", "dev", interface.name)


def prune(interface: HostInterface, keep: Mapping[int, HtbClass]) -> None:
    found = {int(minor, 16) for minor in re.findall(rf"^class htb {HANDLE}(\w+)", listing(interface), re.M)}
    _batch(f"class del dev {_device(interface)} classid {class_id(minor)}" for minor in found - keep.keys())


def remove(name: str) -> None:
    run("tc", "qdisc", "del", "dev", name, "root", "handle", HANDLE)


def _device(interface: HostInterface) -> str:
    """In a batch, `#` and quotes are syntax. tc also knows every interface by its number."""
    return interface.name if re.fullmatch(r"[\w.-]+", interface.name) else f"if{interface.number}"


def _batch(lines: Iterable[str]) -> None:
    if script := "".join(f"{line}\n" for line in lines):
        run("tc", "-batch", "-", script=script)
