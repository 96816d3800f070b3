"""Admits the commonest small intent, between two NICs whose leaves have the same parents, in a few steps.

At this size `Trial` spends nearly all its time on calling NumPy. The grant here is the very one that `Trial`
would give, which a property test checks. Anything else, and every refusal, is left to `Trial`.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.classifiers import match_blocks
from controller.model.fabric import Kind
from controller.model.grant import ANY_LEAF, Grant, Lane, Request, Routes
from controller.model.time import Window
from controller.planning import labels
from controller.planning.books import Books
from controller.planning.claims import Claim
from controller.planning.space import bookable_space
from intents.model import Assurance, Balancing, Circuits, Hose, Intent, Transfer


class _Nic(NamedTuple):
    number: int
    # From the host to its leaf.
    link: int
    leaf: int


class _Uplinks(NamedTuple):
    """By colour. `links` is the uplinks and then their reverses."""

    links: Ints
    colours_and_parents: list[tuple[int, int]]


class _Way(NamedTuple):
    sender: _Nic
    receiver: _Nic
    label: int = labels.LOCAL_LABEL
    # Up to a parent and down again, or nothing on one leaf.
    path: tuple[int, ...] = ()

    @property
    def links(self) -> tuple[int, ...]:
        return self.sender.link, *self.path, self.receiver.link ^ 1


class Shortcut:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._graph = books.graph
        self._nic_of = cache(self._only_nic)
        self._uplinks_of = cache(self._uplinks)
        self._space_of = cache(
            lambda switch: bookable_space(books.graph.fabric, np.array([switch]))[0].tolist()
        )
        self._labels: dict[tuple[int, int, int], int] = {}

    def admit(self, request: Request, now_us: int) -> Grant | None:
        intent, books = request.intent, self._books
        if books.isolated or request.number in books.bookings or request.window.end_us <= now_us:
            return None
        ends = self._ends(intent)
        if ends is None:
            return None
        window = Window(max(request.window.start_us, now_us), request.window.end_us)
        ways = self._route(*ends, intent.demands[0].bandwidth_bps, window)
        if ways is None:
            return None
        grant = self._grant(request, ways[: 1 + isinstance(intent.demands[0], Hose)])
        if intent.max_latency_ns is not None and grant.latency_ns > intent.max_latency_ns:
            return None
        claims = [
            Claim(lane.match, lane.sender_stream, lane.sender_nic, lane.receiver_stream, lane.receiver_nic)
            for lane in grant.lanes
        ]
        space = np.array([self._space_of(switch) for switch in grant.switches.tolist()])
        if not books.tables_hold(grant, space, window):
            return None
        return None if books.claims.rivals(claims, window) else grant

    def _ends(self, intent: Intent) -> tuple[_Nic, _Nic] | None:
        fabric, demand = self._graph.fabric, intent.demands[0]
        plain = (
            len(intent.demands) == 1
            and not (intent.protect or intent.isolate or fabric.direct)
            and intent.assurance in (None, Assurance.PINNED)
            and intent.balancing is Balancing.FLOW
            and intent.circuits is not Circuits.DEDICATED
        )
        if not (plain and isinstance(demand, Hose | Transfer)):
            return None
        names = (demand.a, demand.b) if isinstance(demand, Hose) else (demand.source, demand.destination)
        if any(
            name in intent.groups or name in fabric.groups or name not in fabric.node_by_name
            for name in names
        ):
            return None
        a, b = (self._nic_of(fabric.node_by_name[name]) for name in names)
        return (a, b) if a and b and a != b else None

    def _only_nic(self, node: int) -> _Nic | None:
        fabric = self._graph.fabric
        if fabric.kind[node] != Kind.HOST or len(nics := fabric.nics_of(node)) != 1:
            return None
        nic = nics.item()
        return _Nic(nic, 2 * fabric.nic_cable.item(nic), fabric.nic_leaf.item(nic))

    def _uplinks(self, leaf: int) -> _Uplinks:
        graph = self._graph
        up = graph.tiers.uplinks_of(np.array([leaf]))[1]
        up = up[graph.tiers.colour[up].argsort()] if graph.fabric.tier[leaf] == 1 else up[:0]
        pairs = zip(graph.tiers.colour[up].tolist(), graph.target[up].tolist(), strict=True)
        return _Uplinks(np.concatenate((up, up ^ 1)), list(pairs))

    def _route(self, a: _Nic, b: _Nic, bps: int, window: Window) -> list[_Way] | None:
        """There and back, each by the parent that it leaves least full, if both fit."""
        links = np.array([a.link, a.link ^ 1, b.link, b.link ^ 1])
        if a.leaf != b.leaf:
            near, far = self._uplinks_of(a.leaf), self._uplinks_of(b.leaf)
            if not near.colours_and_parents or near.colours_and_parents != far.colours_and_parents:
                return None
            links = np.concatenate((links, near.links, far.links))
        free = self._graph.capacity[links] - self._books.links.during(window).of(links)
        if min(free[:4].tolist()) < bps:
            return None
        if a.leaf == b.leaf:
            return [_Way(a, b), _Way(b, a)]

        # The rows are up from a, down to a, up from b and down to b.
        trunks, free = links[4:].reshape(4, -1), free[4:].reshape(4, -1)
        fullness = bps * (1 / np.maximum(free, 1e-12))
        leaving, entering = fullness[::2], fullness[::-2]
        there, back = (np.maximum(leaving, entering) + 1e-6 * (leaving + entering)).argmin(axis=1).tolist()
        if min(free.item(0, there), free.item(3, there), free.item(2, back), free.item(1, back)) < bps:
            return None
        return [
            self._way(a, b, trunks.item(0, there), trunks.item(3, there)),
            self._way(b, a, trunks.item(2, back), trunks.item(1, back)),
        ]

    def _way(self, sender: _Nic, receiver: _Nic, up: int, down: int) -> _Way:
        # A path is named by its middle, so there are few labels.
        graph, rank = self._graph, self._graph.tiers.parallel_rank
        middle = graph.target.item(up), rank.item(up >> 1), rank.item(down >> 1)
        if middle not in self._labels:
            self._labels[middle] = labels.path_routes(graph, np.array([[up, down]]))[0].item()
        return _Way(sender, receiver, self._labels[middle], (up, down))

    def _grant(self, request: Request, ways: list[_Way]) -> Grant:
        graph, demand = self._graph, request.intent.demands[0]
        bps, classifiers = demand.bandwidth_bps, len(match_blocks(demand.match))
        lanes, hops = [], []
        # The columns are those of Space.
        space = {nic.leaf: [0, 0, 0, 0] for nic in (ways[0].sender, ways[0].receiver)}
        for number, (sender, receiver, label, path) in enumerate(ways):
            row = np.array([number, bps, label, sender.number, receiver.number])
            lanes.append(
                Lane(
                    demand=0,
                    match=demand.match,
                    sender_stream=row[0:1],
                    sender_nic=row[3:4],
                    sender_bps=row[1:2],
                    sender_label=row[2:3],
                    receiver_stream=row[0:1],
                    receiver_nic=row[4:5],
                    receiver_bps=row[1:2],
                )
            )
            space[sender.leaf][0] += classifiers
            space[sender.leaf][3] += 1
            space[receiver.leaf][3] += 1
            for link, toward in zip(path, (ANY_LEAF, receiver.leaf), strict=False):
                hops.append((label, toward, link, 1))
                space.setdefault(graph.source.item(link), [0, 0, 0, 0])[1] += 1
        columns = np.array(hops, dtype=np.int64).reshape(-1, 4).T
        links, switches = sorted(link for way in ways for link in way.links), sorted(space)
        return Grant(
            number=request.number,
            version=1,
            window=request.window,
            requested_bps=(bps,),
            held_bps=(bps,),
            assurance=Assurance.PINNED,
            flows_per_nic=1,
            balancing=Balancing.FLOW,
            latency_ns=max(sum(map(graph.delay_ns.item, way.links)) for way in ways),
            lanes=tuple(lanes),
            routes=Routes(label=columns[0], leaf=columns[1], link=columns[2], weight=columns[3]),
            links=np.array(links),
            link_bps=np.array([bps] * len(links)),
            switches=np.array(switches),
            switch_space=np.array([space[switch] for switch in switches]),
        )
