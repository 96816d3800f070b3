"""Finds every switch's next hops toward some leaves, in a few passes over arrays.

Parallel links between two switches are one bundle. A bundle's weight is the lesser of its speed and what
its far end can carry onward, so a spine that lost a cable to the destination is sent less. A site's own
routing knows no weights, so on a fabric that is not steered by label every link counts the same.

Tiers repeat themselves, even round failures. So a tier is settled a block at a time, such as a pod or a
plane, and once for all its switches that are cabled alike and all the leaves that look alike from there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints, distinct, kinds, ranges, scramble
from controller.model.fabric import MAX_GROUP_WEIGHT, Fabric
from controller.model.heights import Turns, trunks_of
from controller.model.rules import NextHop
from intents.model import Steering

_UNREACHED = 1 << 14
# Weights that differ by less than one part in this many are the same group.
_RESOLUTION = 1 << 12
# A group is the smallest whose shares are all within this fraction of the exact ones.
_TOLERANCE = 0.02
# How many pairs of bundle and leaf are held at once.
_CHUNK = 1 << 18
# Matrices pay for so many pairs of bundle and leaf, while one pair of source and target in so many is cabled.
_WORTH_MATRICES = 1 << 11
_SPARSEST = 8


def round_weights(ports: Ints, weights: Floats) -> tuple[NextHop, ...]:
    """Small whole weights in about these proportions, which fit a switch's group."""
    if len(ports) > MAX_GROUP_WEIGHT:
        widest = np.argsort(-weights, kind="stable")[:MAX_GROUP_WEIGHT]
        ports, weights = ports[widest], weights[widest]
    shares = weights / weights.sum()
    best, least_error = np.ones(len(ports), dtype=np.int64), np.inf
    for largest in range(1, MAX_GROUP_WEIGHT + 1):
        whole = np.maximum(1, np.rint(weights * (largest / weights.max()))).astype(np.int64)
        if whole.sum() > MAX_GROUP_WEIGHT or least_error <= _TOLERANCE:
            break
        error = np.abs(whole / whole.sum() / shares - 1).max()
        if error < least_error:
            best, least_error = whole, error
    return tuple(sorted(map(NextHop, ports.tolist(), (best // np.gcd.reduce(best)).tolist())))


class Toward(NamedTuple):
    """By `Sweep.kind` and leaf. `group` indexes `Sweep.groups`, and is 0 where there is no route."""

    group: Ints
    upward: Bools


class Below(NamedTuple):
    """For each switch that is cabled straight down to a leaf: their rows, and the group. Sorted."""

    row: Ints
    leaf: Ints
    group: Ints


class _Reach(NamedTuple):
    """From some switches to some leaves."""

    distance: Ints
    capacity: Floats
    group: Ints


class Sweep:
    """A switch goes by its row, which is its place in `switches`."""

    def __init__(self, fabric: Fabric, links: Ints, targets: Ints, speeds: Ints) -> None:
        """`links` are the usable links between switches, and `targets` the nodes that they lead to."""
        self.switches = fabric.switches
        self.groups: list[tuple[NextHop, ...]] = [()]
        self._direct = fabric.direct
        # Sorted, and each one's place in `groups`.
        self._signatures, self._signed_groups = np.zeros((2, 1), np.int64)
        self._is_even = fabric.steering is not Steering.LABEL
        speeds = np.ones_like(speeds) if self._is_even else speeds

        count = len(self.switches)
        row_of = np.zeros(len(fabric.names), np.int64)
        row_of[self.switches] = np.arange(count)
        pairs = row_of[fabric.link_source[links]] * count + row_of[targets]
        order = np.argsort(pairs, kind="stable")
        self._link_port, self._link_speed = fabric.link_port[links[order]], speeds[order]
        ports = np.flatnonzero(counts := np.bincount(self._link_port))
        self._plain_hops = np.empty(len(counts), object)
        self._plain_hops[ports] = np.fromiter(map(_plain_hop, ports.tolist()), object, len(ports))
        first = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        self._link_starts = np.append(first, len(links))
        self._source, self._target = np.divmod(pairs[order[first]], max(count, 1))
        self._speed = np.add.reduceat(self._link_speed, first).astype(np.float64)
        # Equal sums of these words mean equal ports and speeds, so like switches share one group.
        self._word = np.add.reduceat(scramble(self._link_speed, self._link_port), first)

        self._tier = tier = fabric.tier[self.switches]
        self._is_leaf = np.isin(self.switches, list(fabric.leaf_prefix))
        self._slope = np.sign(tier[self._target] - tier[self._source])
        self.families, alike = self._families(fabric, row_of)
        # By row. Leaves of one kind have the same routes, and only the first of them is swept.
        first, kind = kinds(alike)
        self._swept = np.sort(first)
        self.kind = self._swept.searchsorted(first)[kind]
        is_swept = np.zeros(count, np.bool_)
        is_swept[self._swept] = True
        swept = np.flatnonzero(is_swept[self._source] & is_swept[self._target])
        tiers, slope, start = np.unique(tier), self._slope[swept], tier[self._source[swept]]
        self._down = [swept[(start == each) & (slope < 0)] for each in tiers]
        self._up = [swept[(start == each) & (slope > 0)] for each in tiers[::-1]]

    def to_leaves(self) -> Below:
        down = np.flatnonzero((self._slope < 0) & self._is_leaf[self._target] & (not self._direct))
        first, kind = kinds(self._word[down])
        bundles, each = down[first], np.arange(len(first))
        groups = self._groups_at(
            3 * self._word[bundles, None], bundles, each, np.ones((1, 1), np.int64), 0 * each
        )
        return Below(self._source[down], self._target[down], groups[kind, 0])

    def toward(self, leaf_rows: Sequence[int], shunned: Collection[int], turns: Turns | None) -> Toward:
        """For first leaves of families. With tiers a leaf has its siblings' route, and its parents none.

        No route leads into a `shunned` row, though it gets one of its own.
        """
        leaves, columns = self.kind[list(leaf_rows)], np.arange(len(leaf_rows))
        shape = len(self._swept), len(columns)
        reach = _Reach(np.full(shape, _UNREACHED, np.int16), np.zeros(shape), np.zeros(shape, np.int32))
        reach.distance[leaves, columns], reach.capacity[leaves, columns] = 0, np.inf
        welcome = np.ones((shape[0], 1), np.bool_)
        welcome[self.kind[list(shunned)]] = False
        if self._direct:
            for column, row in enumerate(leaf_rows):
                is_open = welcome[self._target, 0]
                if turns:
                    ends = self.switches[[self._source, self._target]]
                    is_open &= turns.allows(self.switches.item(row), *ends)
                self._spread(_Reach._make(each[:, column, None] for each in reach), is_open)
            return Toward(reach.group, np.zeros(shape, np.bool_))

        above = turns.above(self.switches[list(leaf_rows)], self.switches[self._swept]) if turns else None
        others = reach.distance == _UNREACHED
        for bundles in self._down:
            self._settle(bundles, reach, welcome if above is None else welcome & above, others)
        reach.group[reach.distance == 1] = 0
        # A spine with hosts has no siblings, and the switches below it must still find it.
        plain = self._tier[list(leaf_rows)] == 1
        reach.distance[leaves[plain], columns[plain]] = _UNREACHED
        upward = reach.distance == _UNREACHED
        if above is not None:
            above[leaves, columns] = False
        for bundles in self._up:
            self._settle(bundles, reach, welcome, upward if above is None else upward & ~above)
        return Toward(reach.group, upward)

    def _families(self, fabric: Fabric, row_of: Ints) -> tuple[list[list[int]], Ints]:
        """The rows of leaves that have the same parents, and by row a hash of what its routes rest on."""
        rises = self._slope > 0
        source, target = self._source[rises], self._target[rises]
        parents, ports = np.zeros((2, len(self.switches)), np.int64)
        np.add.at(parents, source, scramble(target, self._speed[rises]))
        np.add.at(ports, source, scramble(target, self._word[rises]))
        if fabric.lossless:
            # Which way a switch may go toward a leaf follows from the leaf's cables, working or not.
            trunks = trunks_of(fabric)
            cabled = distinct(row_of[fabric.link_source[trunks]] << 32 | fabric.link_target[trunks])
            np.add.at(parents, cabled >> 32, scramble(cabled & 0xFFFF_FFFF))
        # A switch with hosts and also switches below it is reached from below too, unlike its siblings.
        alone = np.flatnonzero((self._tier > 1) | ~self._is_leaf | self._direct)
        parents[alone] = scramble(alone, alone, alone)
        leaves = np.flatnonzero(self._is_leaf)
        families: dict[int, list[int]] = {}
        for row, key in zip(leaves.tolist(), parents[leaves].tolist(), strict=True):
            families.setdefault(key, []).append(row)
        return list(families.values()), scramble(parents, ports)

    def _spread(self, reach: _Reach, is_open: Bools) -> None:
        """Without tiers: outward from one leaf, a hop at a time."""
        while True:
            waiting = reach.distance[:, 0] == _UNREACHED
            bundles = np.flatnonzero(waiting[self._source] & ~waiting[self._target] & is_open)
            if not len(bundles):
                return
            first = np.flatnonzero(np.diff(self._source[bundles], prepend=-1))
            target, rows = self._target[bundles], self._source[bundles[first]]
            found = self._relax(bundles, first, reach.distance[target], reach.capacity[target])
            reach.distance[rows], reach.capacity[rows], reach.group[rows] = found

    def _settle(self, bundles: Ints, reach: _Reach, welcome: Bools, wanted: Bools) -> None:
        """Settles the sources of these bundles where that is `wanted`. Their targets are all settled."""
        for block in self._blocks(bundles):
            first = np.flatnonzero(np.diff(self._source[block], prepend=-1))
            rows, sizes = self.kind[self._source[block[first]]], np.diff(first, append=len(block))
            unlike, like = kinds(np.add.reduceat(scramble(self._target[block], self._word[block]), first))
            block, sizes = block[_spans(first[unlike], sizes[unlike])], sizes[unlike]
            targets, place = np.unique(self.kind[self._target[block]], return_inverse=True)
            distance = np.where(welcome[targets], reach.distance[targets], _UNREACHED)
            # A pod leads down to few of the leaves, and toward the rest there is nothing to settle.
            led = np.flatnonzero(distance.min(axis=0) < _UNREACHED)
            if not len(led):
                continue
            columns = slice(led[0], led[-1] + 1)
            distance = distance[:, columns]
            # What lies beyond a bundle matters only while it is less than the bundle's speed.
            most = 0 if self._is_even else self._speed[block].max()
            capacity = np.minimum(reach.capacity[targets, columns], most)
            bits, salt = capacity.view(np.int64), scramble(targets)
            marks = np.einsum("t,tv", salt, bits ^ bits >> 31) + np.einsum("t,tv", scramble(salt), distance)
            views, view = kinds(marks)
            found = self._relax_block(block, sizes, place, distance[:, views], capacity[:, views])
            is_kept = ~wanted[rows, columns]
            keeps_any = is_kept.any()
            for known, each in zip(reach, found, strict=True):
                new = each.astype(known.dtype, copy=False).take(view, axis=1)[like]
                if keeps_any:
                    np.copyto(new, known[rows, columns], where=is_kept)
                known[rows, columns] = new

    def _relax_block(
        self, bundles: Ints, sizes: Ints, place: Ints, distance: Ints, capacity: Floats
    ) -> _Reach:
        """As `_relax`, but the arrays have a row for each target, and `place` gives each bundle's.

        Most sources have a bundle to one of the best targets, or to none that leads anywhere. They all weigh
        a target alike, so their sums are products of matrices.
        """
        first, speed = sizes.cumsum() - sizes, self._speed[bundles]
        shape = len(sizes), distance.shape[1]
        found = _Reach(np.empty(shape, np.int16), np.empty(shape), np.empty(shape, np.int32))
        left = np.arange(shape[1])
        is_large = len(bundles) * len(left) >= _WORTH_MATRICES
        if is_large and speed.min() == speed.max() and len(sizes) * len(distance) <= _SPARSEST * len(bundles):
            words, cabled = (
                np.zeros((len(sizes), len(distance)), np.int64),
                np.zeros((len(sizes), len(distance))),
            )
            at = np.arange(len(sizes)).repeat(sizes), place
            words[at], cabled[at] = self._word[bundles], 1
            fewest = distance.min(axis=0)
            carried = speed[0] if self._is_even else np.minimum(speed[0], capacity)
            carried = carried * (distance == np.minimum(fewest, _UNREACHED - 1))
            usable = carried / speed[0]
            usable /= usable.max(axis=0).clip(1e-300)
            steps = np.rint(usable * _RESOLUTION).astype(np.int64)
            has_best, has_any, found.capacity[:] = (
                np.einsum("st,tv", cabled, each.astype(float))
                for each in (usable == 1, distance < _UNREACHED, carried)
            )
            signatures = np.einsum("st,tv", words, 2 * steps + (steps > 0)) * (has_best > 0)
            found.group[:] = self._groups_at(signatures, bundles, first, steps, place)
            found.distance[:] = np.where(has_best, fewest + 1, _UNREACHED)
            left = np.flatnonzero(((has_best == 0) & (has_any > 0)).any(axis=0))
        step = max(_CHUNK // len(bundles), 1)
        for start in range(0, len(left), step):
            some = left[start : start + step]
            part = self._relax(bundles, first, distance[:, some][place], capacity[:, some][place])
            found.distance[:, some], found.capacity[:, some], found.group[:, some] = part
        return found

    def _blocks(self, bundles: Ints) -> Iterator[Ints]:
        """Sources that share targets stay together. Any other division would only be slower."""
        source, target = self._source[bundles], self._target[bundles]
        block = source
        for end in (target, source) * 2:
            least = np.full(len(self.switches), len(self.switches))
            np.minimum.at(least, end, block)
            block = least[end]
        order = block.argsort(kind="stable")
        edges = np.flatnonzero(np.diff(block[order], prepend=-1, append=-1))
        return (bundles[order[start:end]] for start, end in pairwise(edges.tolist()))

    def _relax(self, bundles: Ints, first: Ints, distance: Ints, capacity: Floats) -> _Reach:
        """Each source's bundles start at `first`. The other arrays have a row for each bundle's far end."""
        sizes, speed = np.diff(first, append=len(bundles)), self._speed[bundles, None]
        fewest = np.minimum.reduceat(distance, first)
        carried = speed if self._is_even else np.minimum(speed, capacity)
        carried = carried * (distance == np.minimum(fewest, _UNREACHED - 1).repeat(sizes, axis=0))
        usable = carried / speed
        usable /= np.maximum.reduceat(usable, first).clip(1e-300).repeat(sizes, axis=0)
        steps = np.rint(usable * _RESOLUTION).astype(np.int64)
        # The odd factor keeps a whole step from shifting bits out of the word.
        signatures = np.add.reduceat(self._word[bundles, None] * (2 * steps + (steps > 0)), first)
        groups = self._groups_at(signatures, bundles, first, steps, np.arange(len(bundles)))
        return _Reach(np.minimum(fewest + 1, _UNREACHED), np.add.reduceat(carried, first), groups)

    def _groups_at(self, signatures: Ints, bundles: Ints, first: Ints, steps: Ints, place: Ints) -> Ints:
        """By source and leaf. `place` gives each bundle's row of `steps`."""
        unique, kind = kinds(signatures.ravel())
        ordered = signatures.take(unique)
        spot = self._signatures.searchsorted(ordered)
        groups = self._signed_groups.take(spot, mode="clip")
        if len(new := np.flatnonzero(self._signatures.take(spot, mode="clip") != ordered)):
            row, column = np.divmod(unique[new], signatures.shape[1])
            owner, at = ranges(first[row], np.append(first[1:], len(bundles))[row])
            groups[new] = len(self.groups) + np.arange(len(new))
            self.groups += self._groups_of(owner, bundles[at], steps[place[at], column[owner]])
            self._signatures = np.insert(self._signatures, spot[new], ordered[new])
            self._signed_groups = np.insert(self._signed_groups, spot[new], groups[new])
        return groups[kind].reshape(signatures.shape)

    def _groups_of(self, owner: Ints, bundles: Ints, factors: Ints) -> list[tuple[NextHop, ...]]:
        """`owner` is sorted, and numbers each bundle's group."""
        sizes = (self._link_starts[bundles + 1] - self._link_starts[bundles]) * (factors > 0)
        links, owner = _spans(self._link_starts[bundles], sizes), owner.repeat(sizes)
        ports, weights = self._link_port[links], self._link_speed[links] * factors.repeat(sizes).astype(float)
        edges = owner.searchsorted(np.arange(owner[-1] + 2))
        hops = tuple(self._plain_hops[np.sort(owner << 32 | ports) & 0xFFFF_FFFF].tolist())
        groups = [hops[start:end] for start, end in pairwise(edges.tolist())]
        are_uneven = np.minimum.reduceat(weights, edges[:-1]) != np.maximum.reduceat(weights, edges[:-1])
        for each in np.flatnonzero(are_uneven | (np.diff(edges) > MAX_GROUP_WEIGHT)).tolist():
            span = slice(edges[each], edges[each + 1])
            groups[each] = round_weights(ports[span], weights[span])
        return groups


@cache
def _plain_hop(port: int) -> NextHop:
    return NextHop(port, 1)


def _spans(starts: Ints, sizes: Ints) -> Ints:
    return ranges(starts, starts + sizes)[1]
