"""What a switch has counted. Counts only grow, until their rule is replaced or the switch restarts.

Bytes are whole Ethernet frames at the topology's speeds: a driver multiplies by the lab's scale. Packet
counts are not scaled. None means that the device does not count it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.model.addresses import Prefix
from controller.model.rules import TrafficClass


class MeterCount(NamedTuple):
    """`offered` is all that reached the rule. The rest of it went on as best effort."""

    offered_bytes: int
    booked_bytes: int
    dropped_bytes: int


class QueueCount(NamedTuple):
    sent_bytes: int
    sent_packets: int
    dropped_packets: int | None = None
    marked_packets: int | None = None
    depth_packets: int | None = None


class PortCount(NamedTuple):
    sent_packets: int
    received_packets: int
    # Needed only where the port faces a host: less the senders' `offered_bytes`, it is what no intent covers.
    received_bytes: int | None = None


class StageCount(NamedTuple):
    sent_bytes: int
    sent_packets: int
    retransmitted_packets: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CounterSample:
    # Keyed by (tag, port).
    senders: Mapping[tuple[int, int], MeterCount]
    receivers: Mapping[tuple[int, int], MeterCount]
    tallies: Mapping[Prefix, int]
    ports: Mapping[int, PortCount]
    queues: Mapping[tuple[int, TrafficClass], QueueCount]
    # What hosts sent with a job header, by (port, collective stage).
    stages: Mapping[tuple[int, int], StageCount] = field(default_factory=dict)
    # Packets, by UPPER_SNAKE reason.
    drops: Mapping[str, int] = field(default_factory=dict)
