"""Turns a lane into classifier rules. The planner counts them and the compiler emits them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.arrays import Ints, runs
from controller.model.fabric import Fabric
from controller.model.grant import Lane
from controller.model.prefix_aggregation import cover, merge_prefixes, prefix_counts
from controller.model.ranks import nics_of_hosts
from controller.model.rules import PORT_BANK, ClassifierRule, PeerRule
from controller.model.shared_hosts import Coverage, coverage
from controller.model.tags import stream_tag
from intents.model import Match, PortRange

# A protocol and both ports. Open vSwitch's priorities are laid out for this many.
MAX_NARROWNESS = 33
_TRANSPORT_PORTS = 1 << 16
_MOST_PEER_PREFIXES = 16
# Where other tenants' hosts lie between, and prefixes cannot be widened.
_MOST_NARROW_PEER_PREFIXES = 64
# The covers of a few NICs are remembered, since a host's own come up in each of its intents.
_FEW_NICS = 16
_KEPT_COVERS = 1 << 13
_covers: WeakKeyDictionary[Fabric, dict[tuple[int, ...], list[Prefix]]] = WeakKeyDictionary()


def lane_classifiers(fabric: Fabric, lane: Lane, number: int = 0) -> dict[int, list[ClassifierRule]]:
    """By leaf: a rule for each bank of a stream's ports, prefix of its receivers and block of its match."""
    covered = _coverage(fabric, lane)
    receivers: defaultdict[int, list[int]] = defaultdict(list)
    for part, nic in zip(covered.receiver_part.tolist(), covered.receiver_nic.tolist(), strict=True):
        receivers[part].append(nic)
    banks: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
    for part, leaf, port in zip(
        covered.sender_part.tolist(),
        fabric.nic_leaf[lane.sender_nic].tolist(),
        fabric.nic_leaf_port[lane.sender_nic].tolist(),
        strict=True,
    ):
        banks[part, leaf, port // PORT_BANK].append(port)

    matches = match_blocks(lane.match)
    destinations = {part: destination_prefixes(fabric, nics) for part, nics in receivers.items()}
    rules: dict[int, list[ClassifierRule]] = {}
    for (part, leaf, _), bank in banks.items():
        ports, tag = tuple(sorted(bank)), stream_tag(number, part // 2)
        rules.setdefault(leaf, []).extend(
            ClassifierRule(ports, prefix, match, tag)
            for prefix, match in product(destinations.get(part, ()), matches)
        )
    return rules


def classifier_counts(fabric: Fabric, lane: Lane) -> tuple[Ints, Ints]:
    """How many rules `lane_classifiers` gives, as leaves and counts. A leaf may come several times."""
    leaf, bank = fabric.nic_leaf[lane.sender_nic], fabric.nic_leaf_port[lane.sender_nic] // PORT_BANK
    sending, _, receiving, nics = _coverage(fabric, lane)
    _, first = np.unique((sending * len(fabric.names) + leaf) * (bank.max() + 1) + bank, return_index=True)
    prefixes = np.bincount(receiving, minlength=sending.max() + 1)
    several = prefixes > 1
    if fabric.further_addresses:
        prefixes[receiving] = prefix_counts(fabric, nics)
    for part in np.flatnonzero(several).tolist():
        prefixes[part] = len(destination_prefixes(fabric, nics[receiving == part]))
    return leaf[first], prefixes[sending[first]] * len(match_blocks(lane.match))


def _coverage(fabric: Fabric, lane: Lane) -> Coverage:
    return coverage(fabric, lane.sender_stream, lane.sender_nic, lane.receiver_stream, lane.receiver_nic)


def peer_rules(fabric: Fabric, nics: Ints) -> dict[int, list[PeerRule]]:
    """By leaf, from these NICs to each other."""
    prefixes = peer_prefixes(fabric, nics)
    banks: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for leaf, port in zip(fabric.nic_leaf[nics].tolist(), fabric.nic_leaf_port[nics].tolist(), strict=True):
        banks[leaf, port // PORT_BANK].append(port)
    rules: dict[int, list[PeerRule]] = {}
    for (leaf, _), bank in banks.items():
        ports = tuple(sorted(bank))
        rules.setdefault(leaf, []).extend([PeerRule(ports, prefix) for prefix in prefixes])
    return rules


def match_blocks(match: Match) -> list[Match]:
    """Disjoint matches that add up to this one, each of which a device holds as one value and mask."""
    if match.source_ports is None and match.destination_ports is None:
        return [match]
    blocks = product(_port_blocks(match.source_ports), _port_blocks(match.destination_ports))
    return [Match(match.protocol, sources, destinations, match.dscp) for sources, destinations in blocks]


def narrowness(block: Match) -> int:
    """Ranks one of `match_blocks` among overlapping ones: 1 for a protocol, a DSCP and each bit of a port."""
    ranges = filter(None, (block.source_ports, block.destination_ports))
    port_bits = sum(16 - (ports.last - ports.first).bit_length() for ports in ranges)
    return min((block.protocol is not None) + (block.dscp is not None) + port_bits, MAX_NARROWNESS)


def peer_prefixes(fabric: Fabric, nics: Ints) -> list[Prefix]:
    """Scattered NICs get wider prefixes, which take in other hosts, but never another tenant's."""
    prefixes = cover(fabric, nics)
    if len(prefixes) <= _MOST_PEER_PREFIXES:
        return prefixes
    bounds = cover(fabric, _nics_with_the_same_owners(fabric, nics)) if fabric.tenants else [EVERYWHERE]
    # By a prefix and the least length that it may have, how many of the exact prefixes it holds.
    held = Counter((each, bounds[bisect_right(bounds, (each.address, 32)) - 1].length) for each in prefixes)
    for limit in reversed(range(32)):
        narrower, held = held, Counter()
        for ((address, length), least), count in narrower.items():
            held[Prefix.holding(address, min(length, max(limit, least))), least] += count
        if len(held) <= _MOST_PEER_PREFIXES:
            break
    return sorted(prefix for (prefix, _), _ in held.most_common(_MOST_NARROW_PEER_PREFIXES))


def _nics_with_the_same_owners(fabric: Fabric, nics: Ints) -> Ints:
    """The shared hosts count as one owner's, and those that nobody owns as another's."""
    owner = np.zeros(len(fabric.names), np.int64)
    for index, hosts in enumerate(
        (fabric.shared_hosts, *(each.hosts for each in fabric.tenants.values())), 1
    ):
        owner[list(hosts)] = index
    alike = fabric.hosts[np.isin(owner[fabric.hosts], owner[fabric.nic_host[nics]])]
    return np.union1d(nics, nics_of_hosts(fabric, alike))


def destination_prefixes(fabric: Fabric, nics: Ints | list[int]) -> Sequence[Prefix]:
    """The receivers' cover, clipped to their leaves: a label's routes could loop on any other address."""
    if not 1 < len(nics) <= _FEW_NICS:
        return _clipped_cover(fabric, nics)
    known, key = _covers.setdefault(fabric, {}), tuple(nics if isinstance(nics, list) else nics.tolist())
    if (found := known.get(key)) is None:
        if len(known) >= _KEPT_COVERS:
            known.clear()
        found = known[key] = _clipped_cover(fabric, nics)
    return found


def _clipped_cover(fabric: Fabric, nics: Ints | list[int]) -> list[Prefix]:
    prefixes = cover(fabric, nics)
    if len(nics) == 1 or all(prefix.length == 32 for prefix in prefixes):
        return prefixes
    reached = set(
        fabric.nic_leaf[nics].tolist() if len(nics) <= _FEW_NICS else runs(fabric.nic_leaf[nics])[0].tolist()
    )
    leaves = [prefix for leaf in reached for prefix in fabric.prefixes_of(leaf)]
    if min([prefix.length for prefix in prefixes]) > max([prefix.length for prefix in leaves], default=0):
        return prefixes
    leaves.sort()
    clipped: list[Prefix] = []
    for prefix in prefixes:
        inside = leaves[bisect_left(leaves, prefix) : bisect_right(leaves, (prefix.last, 32))]
        is_whole = sum([1 << 32 - length for _, length in inside]) in (0, 1 << 32 - prefix.length)
        clipped += [prefix] if is_whole else merge_prefixes(inside)
    return clipped


def _port_blocks(ports: PortRange | None) -> list[PortRange | None]:
    if ports is None or ports == (0, _TRANSPORT_PORTS - 1):
        return [None]
    blocks: list[PortRange | None] = []
    first = ports.first
    while first <= ports.last:
        alignment = first & -first or _TRANSPORT_PORTS
        size = min(alignment, 1 << (ports.last - first + 1).bit_length() - 1)
        blocks.append(PortRange(first, first + size - 1))
        first += size
    return blocks
