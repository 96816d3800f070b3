"""Turns rates into BMv2's meters and queues, which count packets and never borrow.

A sender's burst must fit in the receiver's, and all the senders' bursts in the booked queue, or conforming
packets would be lost. The rates rise in the same order.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from controller.devices.bmv2.pipeline import Meter
from controller.model.rules import QueueRule, TrafficClass

FRAME_BYTES = 1514
# Frames a little short of full size, such as iperf3's UDP, still get their whole rate.
_METER_HEADROOM = 1.03
_QUEUE_HEADROOM = 1.05
# Above this part of its share, RoCEv2 is marked.
_NEAR_SHARE = 0.95

SENDER_BURST = 1
RECEIVER_BURST = 2
_BURST_S = 0.1
_MIN_BURST_PACKETS = 16
_MAX_BURST = 2**32 - 1

DEFAULT_DEPTH_PACKETS = 64
_BOOKED_DEPTH_PACKETS = 256
_MAX_DEPTH_PACKETS = 2**18
# BMv2 takes a rate of 0 as no limit. It also fixes each packet's departure on arrival, so a backlog in a very
# slow queue would block it long after its rate was raised.
_MIN_BEST_EFFORT_PART = 0.02
_MIN_QUEUE_PPS = 25
# Congestion notifications are a twentieth of a full frame, so they take at most 0.5% of a port.
_NOTIFICATION_PART = 0.1


class Queue(NamedTuple):
    packets_per_s: int
    depth_packets: int


def packet_meter(rate_bps: float, bursts: int) -> Meter:
    pps = math.ceil(_full_frames_per_s(rate_bps) * _METER_HEADROOM) or 1
    burst = min(_burst_packets(rate_bps) * bursts, _MAX_BURST)
    return Meter(math.ceil(pps * _NEAR_SHARE), burst // 2, pps, burst)


def byte_meter(rate_bps: float, bursts: int) -> Meter:
    rate = math.ceil(rate_bps / 8) or 1
    burst = min(_burst_packets(rate_bps) * bursts * FRAME_BYTES, _MAX_BURST)
    return Meter(math.ceil(rate * _NEAR_SHARE), burst // 2, rate, burst)


def notification_meter(speed_bps: float) -> Meter:
    pps = max(math.ceil(_full_frames_per_s(speed_bps) * _NOTIFICATION_PART), _MIN_QUEUE_PPS)
    return Meter(pps, _MIN_BURST_PACKETS, pps, _MIN_BURST_PACKETS)


def class_queues(rule: QueueRule, scale: float) -> dict[TrafficClass, Queue]:
    """The control queue is left out: it has no rate, since only the edge can admit packets to it."""
    left_bps = max(
        rule.speed_bps - rule.booked_bps - rule.secondary_bps, rule.speed_bps * _MIN_BEST_EFFORT_PART
    )
    left_pps = max(round(_full_frames_per_s(left_bps / scale)), _MIN_QUEUE_PPS)

    def booked(rate_bps: float) -> Queue:
        pps = max(math.ceil(_full_frames_per_s(rate_bps) * _QUEUE_HEADROOM), _MIN_QUEUE_PPS)
        depth = _BOOKED_DEPTH_PACKETS + _burst_packets(rate_bps) * RECEIVER_BURST
        # Packets that arrive where nothing is booked, as in a handover, fare like best effort.
        return Queue(pps if rate_bps else left_pps, min(depth, _MAX_DEPTH_PACKETS))

    return {
        TrafficClass.BEST_EFFORT: Queue(left_pps, DEFAULT_DEPTH_PACKETS),
        TrafficClass.BOOKED: booked(rule.booked_bps / scale),
        TrafficClass.SECONDARY: booked(rule.secondary_bps / scale),
    }


def _full_frames_per_s(rate_bps: float) -> float:
    return rate_bps / (8 * FRAME_BYTES)


def _burst_packets(rate_bps: float) -> int:
    return max(math.ceil(_full_frames_per_s(rate_bps) * _BURST_S), _MIN_BURST_PACKETS)
