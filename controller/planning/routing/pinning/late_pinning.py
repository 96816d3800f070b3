"""Chooses paths for the pairs that a running job turns out to use, inside the room that it has booked.

A *phase* is the set of pairs that are heavy in one reading. Pins outlive their phase, so a job that comes
back to one finds it ready. A pin moves only if its phase does not fit otherwise.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.grant import Grant
from controller.model.patterns import Edges
from controller.planning.arrays import NO_INTS, look_up, summed
from controller.planning.routing.graph import Allotment, Graph
from controller.planning.routing.pinning.paths import follow
from controller.planning.routing.pinning.phases import PairPaths, fits, phase_load, pin_phase
from controller.planning.routing.pinning.pins import path_loads
from intents.model import Assurance

# A NIC is short if it gets less than this part of its share.
ENOUGH = 0.95
# A pair is heavy from this part of the busiest pair at either of its ends, and of its share.
_OF_BUSIEST, _OF_SHARE = 1 / 16, 1 / 200
# Pairs of one NIC that differ by less than this factor may differ only by their collisions.
_ALIKE = 4
# Counters are not read at one instant.
_NOISE = 0.98
_WORTH_A_SWAP, _SWAP_ATTEMPTS = 0.98, 6
_REMEMBERED_PHASES = 16
# Phases that share a pair could take it from each other for ever.
_MOST_MOVES_FOR_A_PHASE = 3


class PairRates(NamedTuple):
    """Rates over one interval: by pair as sent, and by sorted receiving NIC as delivered."""

    source: Ints
    destination: Ints
    bps: Floats
    received: tuple[Ints, Floats]


class _Phase(NamedTuple):
    """`pairs` has the rate that each is likely owed, and `got_bps` what arrived. All leave their leaf."""

    pairs: Edges
    got_bps: Floats
    # The most that each may be owed. A NIC with several peers may divide its share in more than one way.
    at_most: Edges


class LatePinner:
    """For one grant. It is not safe to use from two threads at once."""

    def __init__(self, graph: Graph, grant: Grant, max_latency_ns: int | None) -> None:
        self._graph, self._max_latency_ns = graph, max_latency_ns
        self._room = Allotment(graph, grant.links, grant.link_bps)
        self._send = summed((lane.sender_nic, lane.sender_bps.astype(np.float64)) for lane in grant.lanes)
        self._receive = summed(
            (lane.receiver_nic, lane.receiver_bps.astype(np.float64)) for lane in grant.lanes
        )
        self._phases: OrderedDict[bytes, PairPaths] = OrderedDict()
        self._moves: Counter[bytes] = Counter()
        self._last = b""
        self._settled: tuple[bytes, bool] | None = None
        self.planned = PairPaths()
        if pins := grant.pins:
            ends = pins.source_nic, pins.destination_nic
            paths = follow(graph.fabric, grant.routes, pins.label, *(graph.fabric.nic_leaf[e] for e in ends))
            self.planned = PairPaths(*ends, paths) if paths is not None else self.planned
        # For a PINNED grant, the pairs that it is promised, which must fit its room however its pins move.
        self._promised: Edges | None = None
        if grant.assurance is Assurance.PINNED:
            (lane,), leaf = grant.lanes, graph.fabric.nic_leaf
            remote = leaf[lane.sender_nic] != leaf[lane.receiver_nic]
            ends = lane.sender_nic[remote], lane.receiver_nic[remote]
            paths = follow(
                graph.fabric, grant.routes, lane.sender_label[remote], leaf[ends[0]], leaf[ends[1]]
            )
            # Rates are rounded down, and so is their sum on each link.
            self._promised = Edges(*ends, lane.sender_bps[remote] - 1)
            self.planned = PairPaths(*ends, paths) if paths is not None else self.planned
        self.pinned = self.planned
        # The pairs of the last reading, and what they are owed on each link where they are pinned.
        self.in_use = PairPaths()
        self.is_fitting = False
        self.load: tuple[Ints, Floats] = NO_INTS, np.zeros(0)

    def learn(self, reading: PairRates, collides: bool, others: tuple[Ints, Floats]) -> bool:
        """Says whether the pins changed. `others` is what other jobs' pins load links with.

        Pins that overfill the room are used only if it is known that the job `collides`.
        """
        phase = self._phase_of(reading)
        pairs = phase.pairs
        key = np.sort(pairs.source << 32 | pairs.destination).tobytes()
        # A reading that is seen only once may be the end of one phase and the start of the next.
        steady, better = key == self._last, None
        self.is_fitting = bool(len(pairs.source)) and fits(self._room, pairs, self.pinned)
        if len(pairs.source) and self._is_worth_trying(phase, key, collides):
            if self._promised:
                better = self._swapped(pairs, self._promised, key) if steady else None
            elif not fits(self._room, phase.at_most, self.pinned):
                better = self._better(phase, key, steady, collides, others)
            if steady and self.is_fitting and not (better or self._promised):
                better = self._further_apart(phase, key)
            self._settled = (key, collides or self._is_short(phase)) if steady and not better else None
        self.pinned = better or self.pinned
        self.in_use = PairPaths(pairs.source, pairs.destination, self.pinned.of(pairs))
        self.load = phase_load(pairs, self.pinned)
        if key and steady:
            self._phases[key] = self.in_use
            self._phases.move_to_end(key)
            if len(self._phases) > _REMEMBERED_PHASES:
                self._phases.popitem(last=False)
        self._moves = Counter(
            {each: n for each, n in self._moves.items() if each == key or each in self._phases}
        )
        self._last = key
        return better is not None

    def forget(self, level: int) -> None:
        """Frees table space: pins of no remembered phase, then of all but the present one, then those too."""
        if self._promised:
            level = 2
        kept = [*self._phases.values(), self.in_use] if level == 0 else [self.in_use] * (level == 1)
        wanted = np.zeros(len(self.pinned), dtype=np.bool_)
        for phase in kept:
            wanted |= np.isin(_keys(self.pinned), _keys(phase))
        self.pinned = self.planned.plus(self.pinned.only(wanted))
        if level > 1:
            self._settled = self._last, True

    def _phase_of(self, reading: PairRates) -> _Phase:
        source, destination, bps, received = reading
        arrived = look_up(*received, destination) / look_up(*summed([(destination, bps)]), destination)
        shares = look_up(*self._send, source), look_up(*self._receive, destination)
        busiest = np.maximum(_most(source, bps), _most(destination, bps))
        heavy = (bps >= busiest * _OF_BUSIEST) & (bps >= np.minimum(*shares) * _OF_SHARE)
        source, destination = source[heavy], destination[heavy]
        bps, arrived, busiest = bps[heavy], arrived[heavy].clip(max=1), busiest[heavy]

        def divided(weights: Floats) -> Floats:
            ends = zip(shares, (source, destination), strict=True)
            return np.asarray(
                np.minimum(
                    *(share[heavy] * weights / np.bincount(nics, weights)[nics] for share, nics in ends)
                )
            )

        # Senders that slow down hide what they want, and likely want alike. Those that ignore loss show it.
        alike, measured = divided(np.where(bps * _ALIKE < busiest, bps / busiest, 1)), divided(bps)
        measured = np.where(np.isclose(measured, alike, rtol=1 - _NOISE), alike, measured * _NOISE)
        likely = measured if (arrived < ENOUGH).any() else alike
        remote = self._graph.fabric.nic_leaf[source] != self._graph.fabric.nic_leaf[destination]
        pairs, at_most = (
            Edges(source[remote], destination[remote], owed[remote].astype(np.int64).clip(1))
            for owed in (likely, np.maximum(alike, measured))
        )
        return _Phase(pairs, (bps * arrived)[remote], at_most)

    def _is_short(self, phase: _Phase) -> bool:
        return bool((phase.got_bps < ENOUGH * phase.pairs.bps).any())

    def _is_worth_trying(self, phase: _Phase, key: bytes, collides: bool) -> bool:
        """A phase that could not be bettered is tried again only when it has got worse."""
        if self._settled is None or self._settled[0] != key:
            return True
        was_short = self._settled[1]
        if self._promised:
            return False
        return (self._is_short(phase) and not was_short) or (collides and not self._moves[key])

    def _better(
        self, phase: _Phase, key: bytes, steady: bool, collides: bool, others: tuple[Ints, Floats]
    ) -> PairPaths | None:
        estimates = [phase.at_most]
        if not (self.is_fitting or np.array_equal(phase.pairs.bps, phase.at_most.bps)):
            estimates.append(phase.pairs)
        # A phase that already fits as it is likely to be is not worth moving any pin for.
        for (fixed, moves), pairs in product(
            self._ever_freer(key, steady and not self.is_fitting), estimates
        ):
            new = pin_phase(self._room, pairs, fixed, self._max_latency_ns, former=self.pinned)
            if new is not None and fits(self._room, pairs, pinned := self.pinned.plus(new)):
                self._moves[key] += moves
                return pinned if self._is_short(phase) or self._does_no_harm(phase, pinned) else None
        if self.is_fitting:
            return None
        if not (steady and collides) or self._moves[key]:
            return None
        # The room is too small for single flows, so spread them over all that the links can carry.
        self._moves[key] += 1
        links = self._room.links
        whole = Allotment(self._graph, links, self._graph.capacity[links])
        new = pin_phase(whole, phase.pairs, PairPaths(), self._max_latency_ns, others, former=self.pinned)
        if new is None:
            return None
        expected = self._expected_bps(phase.pairs, pinned := self.pinned.plus(new), others) / phase.pairs.bps
        return pinned if expected.min() * ENOUGH > (phase.got_bps / phase.pairs.bps).min() else None

    def _further_apart(self, phase: _Phase, key: bytes) -> PairPaths | None:
        """Pins that fit their room may still share a link, and keep each other from borrowing."""
        before = self._expected_bps(phase.pairs, self.pinned)
        if (phase.got_bps < ENOUGH * before).all():
            return None
        for fixed, moves in islice(self._ever_freer(key, True), 1, None):
            new = pin_phase(self._room, phase.pairs, fixed, self._max_latency_ns, former=self.pinned)
            if new is None or not fits(self._room, phase.pairs, pinned := self.pinned.plus(new)):
                continue
            if self._expected_bps(phase.pairs, pinned).sum() * _WORTH_A_SWAP > before.sum():
                self._moves[key] += moves
                return pinned
        return None

    def _swapped(self, busy: Edges, promised: Edges, key: bytes) -> PairPaths | None:
        """Spreads the busy pairs so that they can borrow more, and gives the idle ones their old paths."""
        if self._moves[key] or (self.pinned.of(busy)[:, 0] < 0).any():
            return None
        before_bps, links = self._expected_bps(busy, self.pinned).sum(), self._room.links
        capacity = self._graph.capacity[links].astype(np.float64)
        # The idle pairs may not fit round the first choice, so each try shuns the links that overflowed.
        for attempt in range(_SWAP_ATTEMPTS):
            whole, former = Allotment(self._graph, links, capacity), self.pinned if attempt % 2 == 0 else None
            spread = pin_phase(whole, busy, PairPaths(), self._max_latency_ns, former=former)
            if spread is None or self._expected_bps(busy, spread).sum() * _WORTH_A_SWAP < before_bps:
                if former is None:
                    break
                continue
            rest = pin_phase(self._room, promised, spread, self._max_latency_ns, former=self.pinned)
            if rest is None:
                break
            if fits(self._room, promised, pinned := spread.plus(rest)):
                self._moves[key] += 1
                return pinned
            overfull = look_up(*phase_load(promised, pinned), links) > self._room.free(links)
            capacity = np.where(overfull, capacity, capacity * 1.01)
        return None

    def _ever_freer(self, key: bytes, steady: bool) -> Iterator[tuple[PairPaths, bool]]:
        """The pins that must stay: all of them, then those that another phase uses, then none."""
        yield self.pinned, False
        if not (steady and len(self.pinned)):
            return
        used = [_keys(pairs) for other, pairs in self._phases.items() if other != key]
        shared: Bools = np.isin(_keys(self.pinned), np.concatenate([NO_INTS, *used]))
        if shared.any() and not shared.all():
            yield self.pinned.only(shared), False
        if self._moves[key] < _MOST_MOVES_FOR_A_PHASE:
            yield PairPaths(), True

    def _does_no_harm(self, phase: _Phase, pinned: PairPaths) -> bool:
        """Many flows over many paths may borrow more than they could on one."""
        expected, owed = self._expected_bps(phase.pairs, pinned), phase.pairs.bps
        slowest = (expected / owed).min() >= (phase.got_bps / owed).min() * 0.99
        return bool(slowest and expected.sum() >= phase.got_bps.sum() * 0.99)

    def _expected_bps(
        self, pairs: Edges, pinned: PairPaths, others: tuple[Ints, Floats] = (NO_INTS, np.zeros(0))
    ) -> Floats:
        """With no flood: each link shared in proportion to what the pairs on it are owed."""
        fabric, owed = self._graph.fabric, pairs.bps.astype(np.float64)
        ends = 2 * fabric.nic_cable[pairs.source], 2 * fabric.nic_cable[pairs.destination] + 1
        paths = np.column_stack((*ends, pinned.of(pairs)))
        load = look_up(*summed([path_loads(paths, owed), others]), paths)
        headroom = np.where(paths >= 0, fabric.speed_bps[paths >> 1] / np.maximum(load, 1), np.inf)
        return np.asarray(owed * headroom.min(axis=1))


def streams_of(grant: Grant, pairs: PairPaths) -> Ints:
    """The stream that covers each pair. Where several do, with different matches, it is the last."""
    streams = np.zeros(len(pairs), dtype=np.int64)
    for lane in grant.lanes:
        sending = look_up(
            *summed([(lane.sender_nic, lane.sender_stream.astype(np.float64) + 1)]), pairs.source
        )
        receiving = look_up(
            *summed([(lane.receiver_nic, lane.receiver_stream.astype(np.float64) + 1)]), pairs.destination
        )
        streams = np.where((sending == receiving) & (sending > 0), sending.astype(np.int64) - 1, streams)
    return streams


def _keys(pairs: PairPaths) -> Ints:
    return pairs.source << 32 | pairs.destination


def _most(nics: Ints, bps: Floats) -> Floats:
    most = np.zeros(nics.max(initial=0) + 1)
    np.maximum.at(most, nics, bps)
    return most[nics]
