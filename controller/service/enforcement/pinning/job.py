"""What the pinner knows of one running grant."""

from __future__ import annotations

import zlib
from functools import cached_property

import numpy as np

from controller.compiler.grants import LearnedPins, may_be_pinned_late
from controller.model.arrays import Floats, Ints
from controller.model.fabric import Kind
from controller.model.grant import Grant
from controller.model.records import Document
from controller.model.tags import SLOTS, STREAM_BITS, slot_of
from controller.planning.admission.table_space import space_taken
from controller.planning.arrays import NO_INTS, look_up, summed
from controller.planning.routing.graph import Graph
from controller.planning.routing.pinning.late_pinning import ENOUGH, LatePinner, PairRates
from controller.planning.routing.pinning.phases import PairPaths, padded
from controller.service.enforcement.pinning.readings import Interval, NicFinder
from intents.model import Assurance
from intents.syntax.units import format_rate

# A NIC that has less than this part of its share is idle, not short.
_ACTIVE = 0.05
_FLOOR_USED = 0.95
# A job that pauses leaves its links as idle as its NICs. A collision leaves the NICs much idler.
_IDLER = 0.9


def fingerprint(grant: Grant) -> int:
    """Pins are good for as long as this stays the same."""
    arrays = [
        grant.links,
        grant.link_bps,
        *(a for lane in grant.lanes for a in (lane.sender_stream, lane.sender_nic, lane.receiver_nic)),
    ]
    return zlib.crc32(np.concatenate(arrays).astype("<i8").tobytes())


class PinnedJob:
    def __init__(self, graph: Graph, grant: Grant, max_latency_ns: int | None) -> None:
        fabric = graph.fabric
        self._graph, self.grant, self.fingerprint = graph, grant, fingerprint(grant)
        self.pinner = LatePinner(graph, grant, max_latency_ns) if may_be_pinned_late(fabric, grant) else None
        self.learned: LearnedPins | None = None
        # The switches and table space that the learned pins take beyond the grant's own.
        self.space: tuple[Ints, Ints] = NO_INTS, NO_INTS
        self._shares = [
            summed((getattr(lane, f"{side}_nic"), getattr(lane, f"{side}_bps") * 1.0) for lane in grant.lanes)
            for side in ("sender", "receiver")
        ]
        self.leaves = set(fabric.nic_leaf[np.concatenate([nics for nics, _ in self._shares])].tolist())
        self._trunks = fabric.kind[fabric.end_a[grant.links >> 1]] != Kind.HOST
        self.switches = self.leaves.union(fabric.link_source[grant.links[self._trunks]].tolist())
        self._streams: dict[tuple[int, int], int] = {}
        if pins := grant.pins:
            self._note_streams(pins.source_nic, pins.destination_nic, pins.stream)
        elif grant.assurance is Assurance.PINNED:
            (lane,) = grant.lanes
            self._note_streams(lane.sender_nic, lane.receiver_nic, lane.sender_stream)
        # The leaves that have not been read since it was last looked at.
        self.unread = set(self.leaves)
        # Whether some NIC was short then, so that the switches between its leaves are worth reading too.
        self.suspect = False
        # Readings in a row: above zero with collisions, and below it without.
        self.streak = 0
        # Whether the next reading may hold the traffic of an earlier intent in its slot.
        self.may_inherit = grant.number >= SLOTS

    @cached_property
    def _floors(self) -> dict[tuple[int, int], tuple[int, int]]:
        """By switch and port: the link, and the grant's rate on it. Only a job that is short needs them."""
        fabric, links = self._graph.fabric, self.grant.links[self._trunks]
        places = zip(fabric.link_source[links].tolist(), fabric.link_port[links].tolist(), strict=True)
        floors = zip(links.tolist(), self.grant.link_bps[self._trunks].tolist(), strict=True)
        return dict(zip(places, floors, strict=True))

    def reading(self, intervals: dict[int, Interval], finder: NicFinder) -> PairRates:
        slot, rows = slot_of(self.grant.number), []
        for leaf in self.leaves:
            for tag, port, address, bps in intervals[leaf].pairs.get(slot, ()):
                if (destination := finder.at_address(address)) is not None:
                    pair = finder.at_port(leaf, port), destination
                    self._streams[pair] = tag % (1 << STREAM_BITS)
                    rows.append((pair[0] << 32 | destination, bps))
        keys, rates = summed(
            [(np.array([key for key, _ in rows], dtype=np.int64), np.array([bps for _, bps in rows]))]
        )
        received = finder.rates((leaf, intervals[leaf].received.get(slot, [])) for leaf in self.leaves)
        return PairRates(keys >> 32, keys & 0xFFFF_FFFF, rates, received)

    def collision(self, intervals: dict[int, Interval], finder: NicFinder, reading: PairRates) -> str:
        """Says so if NICs that are in use are short while the job fills its floor on a full link."""
        if self.grant.assurance is Assurance.PINNED:
            return ""
        fabric, slot = self._graph.fabric, slot_of(self.grant.number)
        sent = finder.rates((leaf, intervals[leaf].sent.get(slot, [])) for leaf in self.leaves)
        # Senders that ignore loss are never short, so what they sent is judged by what arrived.
        arrived = min(reading.received[1].sum() / max(sent[1].sum(), 1), 1)
        sending = sent[1] * arrived / look_up(*self._shares[0], sent[0]).clip(1)
        receiving = reading.received[1] / look_up(*self._shares[1], reading.received[0]).clip(1)
        if len(reading.source):
            # A sender that waits for a full receiver, or the other way round, has lost nothing to the fabric.
            ends = (
                look_up(sent[0], sending, reading.source),
                look_up(reading.received[0], receiving, reading.destination),
            )
            parts = np.maximum(*ends)
        else:
            parts = np.array([max(_least_active(sending), _least_active(receiving))])
        worst = _least_active(parts)
        self.suspect = worst < ENOUGH
        for switch in self.switches & intervals.keys() if self.suspect else ():
            for port, booked_bps in intervals[switch].booked.items():
                link, floor_bps = self._floors.get((switch, port), (0, np.inf))
                full = (
                    port in intervals[switch].congested
                    or booked_bps >= _FLOOR_USED * fabric.speed_bps[link >> 1]
                )
                if full and booked_bps >= _FLOOR_USED * floor_bps and worst < _IDLER * booked_bps / floor_bps:
                    return (
                        f"its own flows collide on {fabric.describe_link(link)}, where it has "
                        f"{format_rate(floor_bps)}, and some of its NICs get {worst:.0%} of their share"
                    )
        return ""

    def name_pins(self) -> None:
        """Brings `learned` and `space` up to date with the pinner."""
        assert self.pinner
        pinned, fabric = self.pinner.pinned, self._graph.fabric
        planned = self.pinner.planned.of(pinned)
        width = max(planned.shape[1], pinned.paths.shape[1])
        new = pinned.only((padded(planned, width) != padded(pinned.paths, width)).any(axis=1))
        # The senders of a PINNED grant already have its planned paths as their labels.
        ruled = new if self.grant.assurance is Assurance.PINNED else pinned
        self.learned = LearnedPins(*ruled.named(self._graph, self._streams_of(ruled)))
        extra_pins, extra_routes = new.named(self._graph)
        self.space = space_taken(fabric, (), extra_routes, extra_pins, isolate=False)

    def document(self) -> Document:
        assert self.pinner and self.learned
        pinned = self.pinner.pinned
        rows = np.column_stack((self._streams_of(pinned), pinned.source, pinned.destination, pinned.paths))
        return {"fingerprint": self.fingerprint, "pins": rows.tolist()}

    def restore(self, document: Document) -> None:
        if self.pinner and document["fingerprint"] == self.fingerprint and document["pins"]:
            rows = np.array(document["pins"], dtype=np.int64)
            self._note_streams(rows[:, 1], rows[:, 2], rows[:, 0])
            self.pinner.pinned = PairPaths(rows[:, 1], rows[:, 2], rows[:, 3:])
            self.name_pins()

    def _streams_of(self, pinned: PairPaths) -> Ints:
        pairs = zip(pinned.source.tolist(), pinned.destination.tolist(), strict=True)
        return np.array([self._streams[pair] for pair in pairs], dtype=np.int64)

    def _note_streams(self, source: Ints, destination: Ints, stream: Ints) -> None:
        pairs = zip(source.tolist(), destination.tolist(), strict=True)
        self._streams.update(zip(pairs, stream.tolist(), strict=True))


def _least_active(parts: Floats) -> float:
    return float(parts[parts >= _ACTIVE].min(initial=1))
