"""Gives each pair, or each sender of a hose, a path of its own that no hash can move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.planning.arrays import distinct, look_up, summed
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.pinning.colouring import Pins, colour_paths
from controller.planning.routing.pinning.pathfinder import Pathfinder
from controller.planning.routing.region import Region

# Fractions of a bit/s below this are floating-point noise.
TOLERANCE_BPS = 0.01
_MOST_ROUNDS = 40
# Edges looked at while mending collisions, after every pin has some path.
_EFFORT = 150_000


def pin_paths(
    room: ResidualCapacity,
    pins: Pins,
    budget_ns: Floats,
    taken: tuple[Ints, Floats],
    hopeless: Callable[[], bool],
    anyway: bool,
    former: Ints | None = None,
) -> Ints | None:
    """A row of links for each pin, padded with -1, around what is `taken`. None if some pin has no path.

    The paths may overfill links, if nothing better was found. No long search is made if it is `hopeless`,
    and then there are paths only if they are wanted `anyway`. Pins keep their `former` paths if they can.
    """
    graph = room.graph
    paths = (
        np.full((len(pins.bps), 1), -1) if graph.fabric.direct else colour_paths(room, pins, taken, former)
    )
    paths[path_delays_ns(room, paths) > budget_ns] = -1
    links, bps = summed([path_loads(paths, pins.bps), taken])
    overfull = links[bps > room.free(links) + TOLERANCE_BPS]
    if (paths[:, 0] >= 0).all() and not np.isin(paths, overfull).any():
        return paths
    if hopeless() and (not anyway or (paths[:, 0] >= 0).all()):
        return paths if anyway else None

    region = Region(room, distinct(pins.source), distinct(pins.destination), fine=True)
    finder = Pathfinder(region, (links, bps))
    edge_of = {link: edge for edge, link in enumerate(region.link.tolist())}
    routes = [[edge_of[link] for link in path if link >= 0] for path in paths.tolist()]
    rates = pins.bps.tolist()

    def reroute(pin: int) -> bool:
        for edge in routes[pin]:
            finder.load[edge] -= rates[pin]
        found = finder.find(pins.source[pin], pins.destination[pin], rates[pin], budget_ns[pin])
        routes[pin] = found or routes[pin]
        for edge in routes[pin]:
            finder.load[edge] += rates[pin]
        return bool(routes[pin])

    order = np.argsort(-pins.bps, kind="stable").tolist()
    if not all(reroute(pin) for pin in order if not routes[pin]):
        return None
    best, least, finder.steps = list(routes), np.inf, 0
    for _ in range(1 if hopeless() else _MOST_ROUNDS):
        fullness = np.array(finder.load) / np.array(finder.free)
        if fullness.max() < least:
            best, least = list(routes), fullness.max()
        if least <= 1 or finder.steps > _EFFORT:
            break
        for edge in np.flatnonzero(fullness > 1).tolist():
            finder.history[edge] += 20.0
        for pin in order:
            if finder.steps <= _EFFORT and any(finder.load[e] > finder.free[e] for e in routes[pin]):
                reroute(pin)
    return _padded(region, best)


def pin_trees(
    room: ResidualCapacity,
    senders: tuple[Ints, Floats],
    receivers: tuple[Ints, Floats],
    budget_ns: float,
    taken: tuple[Ints, Floats],
) -> tuple[Ints, tuple[Ints, Floats]] | None:
    """For a hose: a path from each sender to each receiving leaf in turn, and the worst case on each link.

    Both sides are given as leaves with rates, the senders NIC by NIC.
    """
    region = Region(room, distinct(senders[0]), receivers[0], fine=True)
    finder = Pathfinder(region, taken)
    before = list(finder.load)
    sent: defaultdict[int, float] = defaultdict(float)
    served: defaultdict[int, dict[int, float]] = defaultdict(dict)
    paths = []
    for source, bps in zip(senders[0].tolist(), senders[1].tolist(), strict=True):
        tree: set[int] = set()
        for destination, receive_bps in zip(receivers[0].tolist(), receivers[1].tolist(), strict=True):
            path = finder.find(source, destination, min(bps, receive_bps), budget_ns, tree)
            if path is None:
                return None
            for edge in path:
                sent[edge] += 0 if edge in tree else bps
                served[edge][destination] = receive_bps
                finder.load[edge] = before[edge] + min(sent[edge], sum(served[edge].values()))
            tree.update(path)
            paths.append(path)
    load = np.array(finder.load) - look_up(*taken, region.link)
    return _padded(region, paths), (region.link[load > 0], load[load > 0])


def path_loads(paths: Ints, bps: Floats) -> tuple[Ints, Floats]:
    return paths[paths >= 0], bps[np.nonzero(paths >= 0)[0]]


def path_delays_ns(room: ResidualCapacity, paths: Ints) -> Ints:
    return np.asarray((room.graph.delay_ns[paths] * (paths >= 0)).sum(axis=1))


def _padded(region: Region, routes: Sequence[list[int]]) -> Ints:
    width = max(map(len, routes)) + 1
    edges = np.array([route + [-1] * (width - len(route)) for route in routes], dtype=np.int64)
    return np.append(region.link, -1)[edges]
