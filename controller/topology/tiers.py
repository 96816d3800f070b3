"""Works out each switch's tier.

A switch's tier is its distance from the hosts. That is wrong for a spine with a stray host, a leaf with no
host yet, and a core with a leaf cabled straight to it, so those are looked for. A fabric counts as tiered
only if paths up and then down join its leaves, and what links remain within a tier look like peer links.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from itertools import combinations
from statistics import median

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Kind
from controller.topology.numbering import components
from controller.topology.outline import UNSTATED, Nodes

# What a name or a role says of a switch's height. The first match counts.
_HEIGHTS = (
    (1, re.compile(r"leaf|(?<![a-z])(tor|exit|access)(?![a-z])", re.IGNORECASE)),
    (3, re.compile(r"core|super|root|(?<![a-z])top(?![a-z])", re.IGNORECASE)),
    (2, re.compile(r"spine|(?<![a-z])(agg|dist|mid)", re.IGNORECASE)),
)


class TierFinder:
    """`nics` counts each switch's hosts' links, and `a` and `b` are the ends of the trunks."""

    def __init__(self, nodes: Nodes, nics: Ints, has_fibre: Bools, a: Ints, b: Ints) -> None:
        self._nodes, self._nics, self._has_fibre = nodes, nics, has_fibre
        self._is_switch = nodes.kind == Kind.SWITCH
        self._a, self._b = a, b

    def find(self) -> tuple[Ints, bool]:
        """The tiers, keeping those that are given, and whether paths can follow them."""
        given = self._nodes.tier
        free = self._is_switch & (given == UNSTATED)
        seeds = np.where(given != UNSTATED, given, (self._nics > 0).astype(np.int64))
        plain = self._climb(seeds.copy())
        if not free.any():
            return plain, self._joined_up_and_down(plain, self._nics > 0)
        attempts = [plain]
        if raised := [switch for switch in self._spines_with_hosts() if free[switch]]:
            seeds[raised] = 0
            attempts.insert(0, self._climb(seeds))
        for attempt in attempts:
            leaves = self._nics > 0
            # A few hosts on spines may be unable to reach each other, and that must not flatten the rest.
            if attempt is not plain and 4 * self._nics[raised].sum() <= self._nics.sum():
                leaves[raised] = False
            tier = self._lower_spares(attempt.copy(), free)
            for each in (self._lift_cores(tier, free), tier, attempt):
                if self._only_peers_sideways(each) and self._joined_up_and_down(each, leaves):
                    return each, True
        return plain, False

    @cached_property
    def _neighbours(self) -> defaultdict[int, set[int]]:
        neighbours = defaultdict(set)
        for one, other in zip(self._a.tolist(), self._b.tolist(), strict=True):
            neighbours[one].add(other)
            neighbours[other].add(one)
        return neighbours

    @cached_property
    def _height(self) -> dict[int, int]:
        """0 where neither the name nor the role tells."""

        def height(title: str) -> int:
            return next((height for height, words in _HEIGHTS if words.search(title)), 0)

        return {
            switch: height(self._nodes.names[switch]) or height(self._nodes.roles.get(switch, ""))
            for switch in np.flatnonzero(self._is_switch).tolist()
        }

    def _climb(self, tier: Ints) -> Ints:
        """A switch that is still at tier 0 goes one above its lowest neighbour."""
        a, b, level = self._a, self._b, 1
        while level <= tier.max() and (self._is_switch & (tier == 0)).any():
            above = np.concatenate((b[tier[a] == level], a[tier[b] == level]))
            level += 1
            tier[above[tier[above] == 0]] = level
        return np.maximum(tier, 1)

    def _spines_with_hosts(self) -> list[int]:
        nics = self._nics.tolist()
        bearers = set(np.flatnonzero(self._nics).tolist())
        usual = median(nics[switch] for switch in bearers) if bearers else 0
        found = []
        for switch in sorted(bearers):
            if self._height[switch] == 1:
                continue
            near, named = self._neighbours[switch], self._height[switch] > 1
            leaves = {other for other in near & bearers if self._height[other] < 2}
            if leaves and named:
                found.append(switch)
            elif len(leaves) > 1 and len(bearers) > 3:
                fewer = len(leaves) > 2 and nics[switch] < median(nics[leaf] for leaf in leaves)
                if fewer or set.intersection(*(self._neighbours[leaf] for leaf in leaves)) - bearers:
                    found.append(switch)
            elif not leaves and len(near) > 1 and (named or nics[switch] < usual):
                # A core's spines are in different pods, so they have no other leaf in common.
                below = [(self._neighbours[spine] & bearers) - {switch} for spine in near]
                if all(below) and len(set.union(*below)) == sum(map(len, below)):
                    found.append(switch)
        return found

    def _lower_spares(self, tier: Ints, free: Bools) -> Ints:
        """A switch with no hosts that is cabled like one two tiers down belongs there, with all beyond it."""
        was = tier.tolist()
        high = np.flatnonzero(free & (tier > 2) & ~self._has_fibre)
        for switch in high[np.argsort(tier[high], kind="stable")].tolist():
            if self._height[switch] > 2:
                continue
            level = was[switch]
            lower = {other for other in self._neighbours[switch] if was[other] == level - 1}
            if lower and all(tier[other] < was[other] for other in lower):
                tier[switch] = max(tier[list(lower)].min() - 1, 1)
            elif lower and self._height[switch] <= level - 2 and self._has_twin(switch, lower, was):
                tier[switch] = level - 2
        return tier

    def _has_twin(self, switch: int, parents: set[int], tier: list[int]) -> bool:
        level = tier[switch] - 2
        for twin in self._neighbours[min(parents)]:
            if tier[twin] == level and parents <= self._neighbours[twin]:
                uplinks = sum(tier[other] == level + 1 for other in self._neighbours[twin])
                if 2 * len(parents) > uplinks or self._height[switch] == level:
                    return True
        return False

    def _peers(self, tier: Ints) -> defaultdict[int, set[int]]:
        sideways = tier[self._a] == tier[self._b]
        peers = defaultdict(set)
        for one, other in zip(self._a[sideways].tolist(), self._b[sideways].tolist(), strict=True):
            peers[one].add(other)
            peers[other].add(one)
        return peers

    def _lift_cores(self, tier: Ints, free: Bools) -> Ints:
        """A leaf on a core pulls the core down among the spines, which it then seems to have as peers."""
        peers, lifted = self._peers(tier), tier.copy()
        for switch, others in peers.items():
            if not free[switch] or tier[switch] < 2:
                continue
            below = {other for other in self._neighbours[switch] if tier[other] < tier[switch]}
            if all(below.isdisjoint(self._neighbours[other]) for other in others):
                by_name = self._height[switch] > 2 and any(self._height[other] < 3 for other in others)
                lifted[switch] += by_name or all(len(peers[other]) < len(others) for other in others)
        return lifted

    def _only_peers_sideways(self, tier: Ints) -> bool:
        if not (peers := self._peers(tier)):
            return True
        upper = np.flatnonzero(self._is_switch & (tier > 1)).tolist()
        if any(self._height[switch] > 1 for switch in upper):
            return True
        # With two leaves and no telling names, the link between them may as well be the main path.
        leaves = np.flatnonzero((self._nics > 0) & (tier == 1)).tolist()
        return bool(upper) and len(leaves) > 2 and all(len(peers[leaf]) < 2 for leaf in leaves)

    def _joined_up_and_down(self, tier: Ints, leaves: Bools) -> bool:
        """Whether every two connected leaves are below a common switch."""
        a, b = self._a, self._b
        sloped = tier[a] != tier[b]
        lower = np.where(tier[a] < tier[b], a, b)[sloped]
        upper = (a + b)[sloped] - lower
        tops = np.setdiff1d(np.union1d(a, b), lower)
        tops_above = {top: 1 << bit for bit, top in enumerate(tops.tolist())}
        order = np.argsort(-tier[lower], kind="stable")
        for below, above in zip(lower[order].tolist(), upper[order].tolist(), strict=True):
            tops_above[below] = tops_above.get(below, 0) | tops_above[above]
        island = components(len(tier), a, b)
        views: dict[int, set[int]] = {}
        for leaf in np.flatnonzero(leaves).tolist():
            views.setdefault(island.item(leaf), set()).add(tops_above.get(leaf, 0))
        return all(one & other for seen in views.values() for one, other in combinations(seen, 2))
