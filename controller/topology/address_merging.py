"""The addresses of a recabled fabric. What the file states holds, and nothing else is renumbered."""

from __future__ import annotations

import numpy as np

from controller.model.addresses import POINT_TO_POINT, Prefix, outermost, overlapping
from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric
from controller.topology.builder import NIC_MAC_BASE, Draft
from controller.topology.outline import Cables


def merge_addresses(stored: Fabric, draft: Draft, cables: Cables, place: Ints) -> None:
    """Fills in `cables`, whose ports are settled. `place` has, by the file's cable, where it went, or -1."""
    new, address, lengths = draft.fabric, cables.address, cables.subnet_length
    address[stored.nic_cable] = np.where(stored.nic_address > 0, stored.nic_address, -1)
    address[cables.present & (address < 0)] = 0
    lengths |= {stored.nic_cable.item(nic): length for nic, length in stored.subnet_length.items()}
    # A MAC that was made from the address follows it.
    cables.mac[stored.nic_cable] = stored.nic_mac * (stored.nic_mac != NIC_MAC_BASE | stored.nic_address)

    cable = place[new.nic_cable]
    stated, own_mac = (
        (cable >= 0) & each[new.nic_cable] for each in (draft.states_address, draft.states_mac)
    )
    address[cable[stated]] = new.nic_address[stated]
    cables.mac[cable[own_mac]] = new.nic_mac[own_mac]
    for each in lengths.keys() & cable[stated].tolist():
        del lengths[each]
    lengths |= {cable.item(nic): length for nic, length in new.subnet_length.items() if stated[nic]}
    cables.further = {cable.item(nic): listed for nic, listed in new.further_addresses.items()}

    _give_up_wanted(cables)
    leaf_link = 2 * new.nic_cable + 1
    has_port = draft.states_port[leaf_link] | np.isin(leaf_link, list(new.port_names))
    _inherit(stored, cables, cable[(cable >= 0) & has_port])


def merge_subnets(stored: Fabric, stated: dict[int, Prefix], cables: Cables) -> dict[int, Prefix]:
    """A leaf keeps its subnet, unless an address that has changed means that it is worked out afresh."""
    subnets = np.zeros((max(len(stored.names), int(cables.end_b.max(initial=0)) + 1), 2), dtype=np.int64)
    for leaf, prefix in stored.leaf_prefix.items():
        subnets[leaf] = prefix.address, prefix.mask
    base, mask = subnets[cables.end_b].T
    given = cables.present & (cables.address > 0)
    outgrown = set(cables.end_b[given & (cables.address & mask != base)].tolist())
    # A mistyped address may have stretched it over other leaves.
    corrected = given[stored.nic_cable] & (cables.address[stored.nic_cable] != stored.nic_address)
    outgrown |= stored.routed_prefixes.keys() & stored.nic_leaf[corrected].tolist()
    return {leaf: prefix for leaf, prefix in stored.leaf_prefix.items() if leaf not in outgrown} | stated


def _give_up_wanted(cables: Cables) -> None:
    """An absent NIC holds its address only against those that Weft chooses."""

    def blocks(chosen: Bools) -> dict[int, Prefix]:
        found = {}
        for cable in np.flatnonzero(chosen & (cables.address > 0)).tolist():
            length = cables.subnet_length.get(cable, 32)
            found[cable] = Prefix.holding(
                cables.address.item(cable), length if length in POINT_TO_POINT else 32
            )
        return found

    if held := blocks(~cables.present):
        further = (each.prefix for listed in cables.further.values() for each in listed)
        wanted = outermost([*blocks(cables.present).values(), *further])
        for cable, block in held.items():
            if overlapping(wanted, block):
                cables.address[cable] = -1
                cables.subnet_length.pop(cable, None)


def _inherit(stored: Fabric, cables: Cables, plugged: Ints) -> None:
    """A NIC with no address takes that of the absent NIC into whose leaf port it is plugged."""
    absent = stored.nic_cable[~cables.present[stored.nic_cable] & (cables.address[stored.nic_cable] > 0)]
    port = cables.end_b << 32 | cables.port_b
    former = dict(zip(port[absent].tolist(), absent.tolist(), strict=True))
    for cable in plugged[cables.address[plugged] == 0].tolist():
        if (old := former.pop(port.item(cable), None)) is not None:
            cables.address[cable], cables.address[old] = cables.address[old], -1
            if old in cables.subnet_length:
                cables.subnet_length[cable] = cables.subnet_length.pop(old)
