"""Pins pairs on a tiered fabric, a tier at a time, as an edge colouring.

At each tier a pair leaves its sending switch, and enters its receiving switch, by uplinks of one colour. When
no colour has room at both ends, pairs of the same rate swap two colours along an alternating chain. That is
the proof of König's theorem, so a non-blocking Clos takes any permutation.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.planning.arrays import look_up, totals
from controller.planning.routing.graph import ResidualCapacity

# The fullness that one bit/s would give a link that is absent or has nothing free.
_BARRED = 1e12
_TIE_BREAK = 1e-6
# Fewer pairs than this are quicker one at a time.
_LEAST_WAVE = 6
_SLACK = 1 + 1e-12


class Pins(NamedTuple):
    """Traffic that must each take one path between two different leaves."""

    source: Ints
    destination: Ints
    bps: Floats


def colour_paths(
    room: ResidualCapacity, pins: Pins, taken: tuple[Ints, Floats], former: Ints | None = None
) -> Ints:
    """A row of links for each pin, padded with -1. It is all -1 where this method finds no way.

    Pins keep to their `former` paths, which have the same form, until a swap moves them.
    """
    graph = room.graph
    here, there = pins.source.copy(), pins.destination.copy()
    ups, downs = [], []
    stuck = np.zeros(len(here), dtype=np.bool_)
    for tier in range(1, int(graph.fabric.tier.max())):
        going = (
            (here != there) & ~stuck & (graph.fabric.tier[here] == tier) & (graph.fabric.tier[there] == tier)
        )
        if not going.any():
            break
        up, down = np.full((2, len(here)), -1)
        level = _Tier(room, here[going], there[going], pins.bps[going], taken)
        if former is not None:
            level.keep(former[going, tier - 1], graph.tiers.colour)
        up[going], down[going] = level.colour()
        stuck |= going & (up < 0)
        here, there = np.where(up < 0, here, graph.target[up]), np.where(up < 0, there, graph.source[down])
        ups.append(up)
        downs.append(down)
    paths = np.column_stack([*ups, *downs[::-1], np.full(len(here), -1)])
    paths[here != there] = -1
    return np.take_along_axis(paths, (paths < 0).argsort(axis=1, kind="stable"), axis=1)


class _Side:
    """The sending or the receiving switches of a tier. Its tables have a column for each colour."""

    def __init__(
        self, room: ResidualCapacity, ends: Ints, inward: int, width: int, taken: tuple[Ints, Floats]
    ) -> None:
        graph = room.graph
        switches, rows = np.unique(ends, return_inverse=True)
        self.rows: Ints = rows
        self.row: list[int] = rows.tolist()
        owner, uplinks = graph.tiers.uplinks_of(switches)
        cells = owner, graph.tiers.colour[uplinks]
        self.link, self.parent = np.full((2, len(switches), width), -1)
        self.link[cells], self.parent[cells] = uplinks ^ inward, graph.target[uplinks]
        self.load, self.per_bps = np.zeros(self.link.shape), np.full(self.link.shape, _BARRED)
        self.load[cells] = look_up(*taken, uplinks ^ inward)
        self.per_bps[cells] = _inverse(room.free(uplinks ^ inward))
        self.holders: defaultdict[tuple[int, int], list[int]] = defaultdict(list)

        # The next tier's links are seen in total, by parent, so that no plane gets more than it can take.
        parents, above = np.unique(self.parent, return_inverse=True)
        self.above = above.reshape(self.link.shape)
        owner, uplinks = graph.tiers.uplinks_of(np.maximum(parents, 0))
        self.load_above = totals(owner, look_up(*taken, uplinks ^ inward), len(parents))
        self.per_bps_above = _inverse(totals(owner, room.free(uplinks ^ inward), len(parents)))[self.above]
        # Views of the rows, since making one costs as much as the arithmetic on it.
        self.loads: list[Floats] = list(self.load)
        self._views = list(zip(self.loads, self.per_bps, self.above, self.per_bps_above, strict=True))

    def fullness(self, row: int, bps: float) -> Floats:
        load, per_bps, _, _ = self._views[row]
        return (load + bps) * per_bps  # type: ignore[no-any-return]

    def fullness_above(self, row: int, bps: float) -> Floats:
        _, _, above, per_bps = self._views[row]
        return (self.load_above[above] + bps) * per_bps  # type: ignore[no-any-return]


class _Tier:
    def __init__(
        self, room: ResidualCapacity, here: Ints, there: Ints, bps: Floats, taken: tuple[Ints, Floats]
    ) -> None:
        tiers = room.graph.tiers
        width = int(tiers.colour[tiers.uplinks_of(np.union1d(here, there))[1]].max(initial=0)) + 1
        self._sides = _Side(room, here, 0, width, taken), _Side(room, there, 1, width, taken)
        near, far = (side.parent[side.row] for side in self._sides)
        climbs = ~((near == far) & (near >= 0)).any(axis=1)
        # Those that must climb further choose first, as the upper tiers are the scarcer.
        self._order: list[int] = np.lexsort((-bps, ~climbs)).tolist()
        self._climbs: list[bool] = climbs.tolist()
        self._bps: list[float] = bps.tolist()
        self._rates = bps
        self._colours = [-1] * len(bps)
        self._limit = _SLACK

    def keep(self, uplinks: Ints, colour_of: Ints) -> None:
        """Gives each pair the colour of its former uplink, if it has one and there is room."""
        for pair in np.flatnonzero(uplinks >= 0).tolist():
            colour = int(colour_of[uplinks[pair]])
            if 0 <= colour < self._sides[0].link.shape[1] and all(
                side.fullness(side.row[pair], self._bps[pair])[colour] <= _SLACK for side in self._sides
            ):
                self._paint(pair, colour)
        self._order = [pair for pair in self._order if self._colours[pair] < 0]

    def colour(self) -> tuple[Ints, Ints]:
        """Each pair's link up and its link down."""
        for pair in self._order:
            if self._climbs[pair]:
                self._colour_one(pair)
        for wave in self._waves([pair for pair in self._order if not self._climbs[pair]]):
            for pair in self._colour_together(wave) if len(wave) >= _LEAST_WAVE else wave:
                self._colour_one(pair)
        colours = np.array(self._colours)
        up, down = (np.where(colours < 0, -1, side.link[side.row, colours]) for side in self._sides)
        return up, down

    def _waves(self, pairs: list[int]) -> Iterable[list[int]]:
        """No two pairs of a wave share a switch, and those that do share one keep their order."""
        out, back = self._sides
        out_next, back_next = [0] * len(out.link), [0] * len(back.link)
        waves: defaultdict[int, list[int]] = defaultdict(list)
        for pair in pairs:
            u, v = out.row[pair], back.row[pair]
            wave = max(out_next[u], back_next[v])
            waves[wave].append(pair)
            out_next[u] = back_next[v] = wave + 1
        return waves.values()

    def _colour_together(self, wave: list[int]) -> list[int]:
        """Chooses as `_colour_one` does, and returns the pairs that need room made."""
        pairs = np.array(wave)
        bps, rows = self._rates[pairs], [side.rows[pairs] for side in self._sides]
        leaving, entering = (
            (side.load[row] + bps[:, None]) * side.per_bps[row]
            for side, row in zip(self._sides, rows, strict=True)
        )
        fullness = np.maximum(leaving, entering)
        colours = (fullness + _TIE_BREAK * (leaving + entering)).argmin(axis=1)
        fits = fullness[np.arange(len(wave)), colours] <= self._limit
        painted, chosen = pairs[fits].tolist(), colours[fits].tolist()
        for side, row in zip(self._sides, rows, strict=True):
            side.load[row[fits], colours[fits]] += bps[fits]
            for pair, cell in zip(painted, zip(row[fits].tolist(), chosen, strict=True), strict=True):
                side.holders[cell].append(pair)
        for pair, colour in zip(painted, chosen, strict=True):
            self._colours[pair] = colour
        left: list[int] = pairs[~fits].tolist()
        return left

    def _colour_one(self, pair: int) -> None:
        out, back = self._sides
        bps, u, v = self._bps[pair], out.row[pair], back.row[pair]
        leaving, entering = out.fullness(u, bps), back.fullness(v, bps)
        fullness = score = np.maximum(leaving, entering)
        if self._climbs[pair]:
            above = np.maximum(out.fullness_above(u, bps), back.fullness_above(v, bps))
            score = np.maximum(fullness, above) + 1e-4 * above
        colour = int((score + _TIE_BREAK * (leaving + entering)).argmin())
        if fullness[colour] > self._limit:
            a, b = int(leaving.argmin()), int(entering.argmin())
            least = max(self._limit, max(leaving[a], entering[b]) * _SLACK)
            if fullness.min() > least and least < _BARRED and self._make_room(v, a, b, bps, least):
                colour, self._limit = a, least
            elif fullness[colour] >= _BARRED:
                return
            else:
                self._limit = max(self._limit, fullness[colour] * _SLACK)
        self._paint(pair, colour)

    def _make_room(self, row: int, a: int, b: int, bps: float, limit: float) -> bool:
        """Takes `bps` off colour `a` at a receiving switch, by swapping `a` and `b` along a chain."""
        moved: dict[int, int] = {}
        side = 1
        while True:
            holders = self._sides[side].holders[row, a]
            pair = next((each for each in holders if self._bps[each] == bps and each not in moved), None)
            if pair is None:
                break
            moved[pair] = a
            self._paint(pair, b)
            side = 1 - side
            other = self._sides[side]
            row = other.row[pair]
            if other.per_bps[row, b] >= _BARRED:
                break
            if other.load[row, b] * other.per_bps[row, b] <= limit:
                if all(self._within(each, limit) for each in moved):
                    return True
                break
            a, b = b, a
        for pair, colour in moved.items():
            self._paint(pair, colour)
        return False

    def _within(self, pair: int, limit: float) -> bool:
        cells = ((side, (side.row[pair], self._colours[pair])) for side in self._sides)
        return all(side.load[cell] * side.per_bps[cell] <= limit for side, cell in cells)

    def _paint(self, pair: int, colour: int) -> None:
        old, bps = self._colours[pair], self._bps[pair]
        self._colours[pair] = colour
        for side in self._sides:
            row = side.row[pair]
            side.holders[row, colour].append(pair)
            side.loads[row][colour] += bps
            if old >= 0:
                side.holders[row, old].remove(pair)
                side.load[row, old] -= bps
            if self._climbs[pair]:
                side.load_above[side.above.item(row, colour)] += bps
                if old >= 0:
                    side.load_above[side.above[row, old]] -= bps


def _inverse(free: Floats) -> Floats:
    return np.where(free > 0, 1 / np.maximum(free, 1), _BARRED)
