"""Standing fences, which keep all but a fenced tenant's own hosts and shared hosts away from its hosts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import cover
from controller.model.ranks import nics_of_hosts
from controller.model.rules import FenceRule
from intents.errors import InputError


class _Fence(NamedTuple):
    inside: Ints
    # The NICs that may reach those inside, and whether each source prefix is let in.
    trusted: Ints
    sources: Mapping[Prefix, bool]


def standing_fences(fabric: Fabric) -> Iterator[tuple[int, FenceRule]]:
    """Each with its leaf."""
    for fence in _by_tenant(fabric).values():
        yield from _rules(fabric, fence.inside, fence.sources)


def isolating_fences(fabric: Fabric, members: Ints) -> Iterator[tuple[int, FenceRule]]:
    """Only these NICs reach each other, and only where a standing fence lets them.

    What a standing fence allows is denied under the same key, so it comes back by a single write.
    """
    unfenced = members
    for fence in _by_tenant(fabric).values():
        if len(inside := np.intersect1d(members, fence.inside)):
            unfenced = np.setdiff1d(unfenced, inside)
            # A new topology can give some of a running intent's hosts to another tenant.
            allowed = _only(fabric, np.intersect1d(members, fence.trusted))
            yield from _rules(fabric, inside, dict.fromkeys(fence.sources, False) | allowed)
    yield from _rules(fabric, unfenced, _only(fabric, members))


def trusted_sources(fabric: Fabric, nic: int) -> list[Prefix]:
    """What its standing fence lets in, or nothing if it has none."""
    for fence in _by_tenant(fabric).values():
        if nic in fence.inside:
            return [source for source, allow in fence.sources.items() if allow]
    return []


@lru_cache(maxsize=4)
def fence_entries(fabric: Fabric) -> Ints:
    """By node, how many of its classifier entries the standing fences take."""
    entries = np.zeros(len(fabric.names), np.int64)
    for fence in _by_tenant(fabric).values():
        np.add.at(entries, fabric.nic_leaf[fence.inside], len(fence.sources))
    entries.flags.writeable = False
    return entries


def check_fences_fit(fabric: Fabric) -> None:
    """Raises InputError."""
    entries = fence_entries(fabric)
    for leaf in np.flatnonzero(entries).tolist():
        if entries[leaf] > (room := fabric.space(leaf).classifiers):
            taken = {
                tenant: int((fabric.nic_leaf[fence.inside] == leaf).sum()) * len(fence.sources)
                for tenant, fence in _by_tenant(fabric).items()
            }
            largest = max(taken, key=taken.__getitem__)
            cause = (
                f"the fences on {fabric.names[leaf]} need {entries[leaf]:,} classifier entries, and it has "
                f"{room:,}; those of {largest!r} take {taken[largest]:,}, so give it hosts that are side by "
                "side, or do not fence it"
            )
            raise InputError(cause, field="tenants")


@lru_cache(maxsize=4)
def _by_tenant(fabric: Fabric) -> dict[str, _Fence]:
    fences = {}
    for tenant, (hosts, fenced) in fabric.tenants.items():
        if fenced:
            inside = nics_of_hosts(fabric, np.array(hosts, np.int64))
            trusted = nics_of_hosts(fabric, np.array(hosts + fabric.shared_hosts, np.int64))
            fences[tenant] = _Fence(inside, trusted, _only(fabric, trusted))
    return fences


def _only(fabric: Fabric, nics: Ints) -> dict[Prefix, bool]:
    return {EVERYWHERE: False} | dict.fromkeys(cover(fabric, nics), True)


def _rules(fabric: Fabric, nics: Ints, sources: Mapping[Prefix, bool]) -> Iterator[tuple[int, FenceRule]]:
    for leaf, port in zip(fabric.nic_leaf[nics].tolist(), fabric.nic_leaf_port[nics].tolist(), strict=True):
        for source, allow in sources.items():
            yield leaf, FenceRule(port, source, allow)
