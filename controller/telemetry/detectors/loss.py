"""Finds links that lose packets in silence: what one end sent, less what the other received, keeps growing.

The two ends are never read at one instant, so that difference wobbles by more than 1% of a period's packets.
It is therefore bounded above and below over a block of periods, and only growth from one block's upper bound
to a later block's lower bound is loss. A link is named after three such steps, so a brief outage is not.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.counters import CounterSample, counted
from controller.model.time import SECOND_US
from controller.telemetry.detectors import SILENT_LOSS, Anomaly
from controller.telemetry.timeseries import NOTHING
from controller.telemetry.wiring import LinkLookup

LEAST_LOSS = 0.001
_LEAST_PACKETS = 3
_BLOCK_PERIODS = 3
_STEPS = 3
# A link that has been neither cleared nor convicted in this many blocks starts again.
_PATIENCE_BLOCKS = 400
_PACKETS_TO_CLEAR = 3000

_PORT = np.dtype(
    [(name, "f8") for name in ("sent", "received", "time_us", "read_us", "pps")] + [("fresh", "?")]
)
# `anchor` is the block that loss is measured from, and `origin` that of the first step, when loss had begun.
_MARK = np.dtype([(name, "f8") for name in ("low", "high", "sent", "time_us")])
_LINK = np.dtype(
    [
        *((name, "f8") for name in ("least", "most", "error")),
        *((name, "i4") for name in ("back", "periods", "blocks", "steps")),
        *((name, _MARK) for name in ("anchor", "origin")),
    ]
)


class _IdleReading(NamedTuple):
    now_us: int
    read_us: int
    period: int
    ports: tuple[int, ...]


class LossDetector:
    """Its arrays are written only for switches that carry traffic, so that the rest take no memory."""

    def __init__(self, wiring: LinkLookup) -> None:
        self._wiring = wiring
        count = len(wiring.fabric.link_source)
        # Both are by link. A port is at the link that leaves it.
        self._ports = np.zeros(count, _PORT)
        self._links = np.zeros(count, _LINK)
        self._dark = np.zeros(count, np.bool_)
        # The links that have been read in this period, and whether any link has ever been judged.
        self._fresh: list[Ints] = []
        self._has_judged = False
        # The switches whose last sample was not all zeros; and the others' readings, not yet in `_ports`.
        self._busy: set[int] = set()
        self._idle: dict[int, _IdleReading] = {}
        self._period = 0
        # By switch: the ports that it last reported, their links, and each port's place among those.
        self._layouts: dict[int, tuple[tuple[int, ...], Ints, dict[int, int]]] = {}

    def sampled(self, switch: int, now_us: int, read_us: int, sample: CounterSample) -> None:
        busy = counted(sample.ports)
        if not busy and switch not in self._busy:
            if switch not in self._idle or self._idle[switch].now_us != now_us:
                self._idle[switch] = _IdleReading(now_us, read_us, self._period, _shared(tuple(sample.ports)))
            return
        self._write_idle(switch)
        links, rows = self._links_of(switch, tuple(sample.ports))
        sent, received = np.zeros((2, len(links)), np.int64)
        for port, count in busy.items():
            if (row := rows.get(port)) is not None:
                sent[row], received[row] = count[:2]
        old = self._ports[links]
        if not (old["time_us"] != now_us).any():
            return
        (self._busy.add if busy else self._busy.discard)(switch)
        if (reset := (sent < old["sent"]) | (received < old["received"]) | (now_us < old["time_us"])).any():
            self.forget(links[reset])
        pps = np.maximum(sent - old["sent"], 0) * SECOND_US / np.maximum(now_us - old["time_us"], 1)
        for name, value in zip(_PORT.names or (), (sent, received, now_us, read_us, pps, True), strict=True):
            self._ports[name][links] = value
        self._fresh.append(links)

    def port_changed(self, switch: int, port: int, up: bool) -> None:
        links = self._wiring.links_at(np.array([switch]), np.array([port]))
        links = links[links != NOTHING]
        self._dark[links] = not up
        self.forget(links)

    def forget(self, links: Ints) -> None:
        """Starts afresh on both directions of these links."""
        if self._has_judged:
            back = self._wiring.back[links]
            self._links[np.concatenate((links, back[back != NOTHING]))] = np.zeros((), _LINK)

    def close(self) -> tuple[list[Anomaly], Ints]:
        """The links that are losing packets, and those that have just been shown not to."""
        links = self._take_comparable()
        if not links.size:
            return [], links
        self._has_judged, back = True, self._wiring.back[links]
        near, far, state = self._ports[links], self._ports[back], self._links[links]
        state[state["back"] != back] = np.zeros((), _LINK)
        state["back"] = back

        missing, first = near["sent"] - far["received"], state["periods"] == 0
        apart_us = np.abs(near["time_us"] - far["time_us"]) + (near["read_us"] + far["read_us"]) / 4
        state["least"] = np.where(first, missing, np.minimum(state["least"], missing))
        state["most"] = np.where(first, missing, np.maximum(state["most"], missing))
        state["error"] = state["error"] * ~first + near["pps"] * apart_us / SECOND_US / _BLOCK_PERIODS
        state["periods"] = (state["periods"] + 1) % _BLOCK_PERIODS

        mark = np.empty(len(links), _MARK)
        mark["low"], mark["high"] = state["least"] - state["error"], state["most"] + state["error"]
        mark["sent"], mark["time_us"] = near["sent"], near["time_us"]
        stepped, sound = _advance(state, mark)
        losing = np.flatnonzero(stepped & (state["steps"] >= _STEPS))
        findings = [
            self._finding(links.item(row), state["origin"][row], mark[row]) for row in losing.tolist()
        ]
        self._links[links] = state
        return findings, links[sound]

    def _take_comparable(self) -> Ints:
        """Ends the period. Gives the links that have sent, if both of their ends were read and lit."""
        links: Ints = np.unique(np.concatenate([np.zeros(0, np.int64), *self._fresh]))
        links = links[self._ports["sent"][links] > 0]
        if links.size:
            links = links[self._wiring.back[links] != NOTHING]
            back = self._wiring.back[links]
            for switch in np.unique(self._wiring.fabric.link_source[back]).tolist():
                self._write_idle(switch)
            links = links[self._ports["fresh"][back] & ~self._dark[links] & ~self._dark[back]]
        for read in self._fresh:
            self._ports["fresh"][read] = False
        self._fresh, self._period = [], self._period + 1
        return links

    def _write_idle(self, switch: int) -> None:
        if reading := self._idle.pop(switch, None):
            links, _ = self._links_of(switch, reading.ports)
            if links.size and self._ports["time_us"][links[0]] != reading.now_us:
                is_fresh = reading.period == self._period
                self._ports[links] = np.array((0, 0, reading.now_us, reading.read_us, 0, is_fresh), _PORT)
                self._fresh.append(links)

    def _links_of(self, switch: int, ports: tuple[int, ...]) -> tuple[Ints, dict[int, int]]:
        if switch not in self._layouts or self._layouts[switch][0] != ports:
            links = self._wiring.links_at(np.array([switch]), np.array(ports, np.int64))
            cabled = tuple(compress(ports, (links != NOTHING).tolist()))
            self._layouts[switch] = ports, links[links != NOTHING], _places(cabled)
        return self._layouts[switch][1:]

    def _finding(self, link: int, origin: np.void, mark: np.void) -> Anomaly:
        sent = float(mark["sent"] - origin["sent"])
        lost = min(float(mark["low"] + mark["high"] - origin["low"] - origin["high"]) / 2, sent)
        seconds = float(mark["time_us"] - origin["time_us"]) / SECOND_US
        message = (
            f"{self._wiring.fabric.describe_link(link)} loses {round(100 * lost / sent, 2):g}% of its "
            f"packets in silence: {lost:,.0f} of {sent:,.0f} sent in {seconds:.1f} s did not arrive"
        )
        evidence = {
            "sent_packets": sent,
            "lost_packets": round(lost),
            "loss": lost / sent,
            "seconds": seconds,
        }
        return Anomaly(SILENT_LOSS, link, message, evidence)


@lru_cache(maxsize=256)
def _shared(ports: tuple[int, ...]) -> tuple[int, ...]:
    """One object for all like switches."""
    return ports


@lru_cache(maxsize=256)
def _places(ports: tuple[int, ...]) -> dict[int, int]:
    return {port: place for place, port in enumerate(ports)}


def _advance(state: np.ndarray, mark: np.ndarray) -> tuple[Bools, Bools]:
    """Judges each link whose block has just ended: whether it has lost more, and whether it is sound."""
    ended, anchor = state["periods"] == 0, state["anchor"]
    judged, sent = ended & (state["blocks"] > 0), mark["sent"] - anchor["sent"]
    stepped = (
        judged & (sent > 0) & (mark["low"] - anchor["high"] >= np.maximum(LEAST_LOSS * sent, _LEAST_PACKETS))
    )
    sound = judged & (sent >= _PACKETS_TO_CLEAR) & (mark["high"] - anchor["low"] < LEAST_LOSS * sent)
    afresh = sound | (ended & ~stepped & ((state["blocks"] == 0) | (state["blocks"] >= _PATIENCE_BLOCKS)))

    first_step = stepped & (state["steps"] == 0)
    state["origin"][first_step] = mark[first_step]
    state["steps"] = (state["steps"] + stepped) * ~afresh
    state["blocks"] = np.where(afresh | stepped, 1, state["blocks"] + ended)
    anchor[afresh | stepped] = mark[afresh | stepped]
    return stepped, sound
