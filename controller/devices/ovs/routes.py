"""The flows of a route, and its failover, which needs no controller.

Routes do not use select groups: over OpenFlow 1.3 those hash alike on every switch, leave out UDP ports, and
round weights to as few as 16 slots. Instead HASH lends the source MAC a seeded digest of the flow.

Best effort picks among the live ports by highest random weight, so a cut moves only the flows that it hit.
Booked packets may not spill onto another next hop, which has no room for them. They pick a slot whatever
is down, NEXT_HOP turns the slot into a port, and BACKUP steps in if that port has no carrier.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from os_ken.ofproto import nicira_ext as nx
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.ovs.flows import FlowEntry
from controller.devices.ovs.stages import (
    ALL_BITS,
    CHOSEN_PORT,
    LOW_16_BITS,
    NO_PORT,
    OUT_PORT,
    ROUTE_LENGTH,
    SLOT,
    Stage,
    apply,
    by_prefix,
    call,
    goto,
    set_fields,
)
from controller.devices.reference_switch import member_ports
from controller.model.addresses import format_mac
from controller.model.rules import BEST_EFFORT_LABEL, LABEL_MAC_BASE, Backup, NextHop, RouteRule

_PAIR = struct.Struct("!HH")
# A note is a run of these, each followed by its next hops: first the route's own, then each backup's.
_HOP_LIST = struct.Struct("!HQH")


def route_flows(rule: RouteRule) -> tuple[FlowEntry, ...]:
    def flow(stage: Stage, match: dict[str, Any], *steps: Any) -> FlowEntry:
        match = match | {"eth_dst": format_mac(LABEL_MAC_BASE | rule.label)}
        return by_prefix(stage, "ipv4_dst", rule.destination, match, list(steps))

    members = member_ports(rule.next_hops)
    if not members or (len(members) == 1 and not rule.backups):
        choose = set_fields(**{OUT_PORT: members[0] if members else NO_PORT})
        return (flow(Stage.ROUTE, {}, apply(*choose), goto(Stage.EGRESS)),)
    if rule.label == BEST_EFFORT_LABEL and not rule.backups:
        return (flow(Stage.ROUTE, {}, apply(*_with_digest(_pick_live(members))), goto(Stage.EGRESS)),)

    # The length keeps a packet from the flows of a shorter route that also covers it.
    this_route = {ROUTE_LENGTH: rule.destination.length + 1}
    pick_slot = parser.NXActionMultipath(
        nx.NX_HASH_FIELDS_ETH_SRC, 0, nx.NX_MP_ALG_MODULO_N, len(members) - 1, 0, LOW_16_BITS, SLOT
    )
    choose = _with_digest(pick_slot, call(Stage.NEXT_HOP), call(Stage.BACKUP))
    note = parser.NXActionNote(list(_note(rule)))
    flows = [flow(Stage.ROUTE, {}, apply(note, *set_fields(**this_route), *choose), goto(Stage.EGRESS))]
    first = 0
    for port, weight in rule.next_hops:
        take = apply(*set_fields(**{CHOSEN_PORT: port}), _pick_live([port]))
        flows += [flow(Stage.NEXT_HOP, this_route | {SLOT: block}, take) for block in _blocks(first, weight)]
        first += weight
    for port, label, next_hops in rule.backups:
        relabel = set_fields(eth_dst=format_mac(LABEL_MAC_BASE | label))
        detour = apply(*relabel, _pick_live(member_ports(next_hops)))
        flows.append(flow(Stage.BACKUP, this_route | {CHOSEN_PORT: port, OUT_PORT: NO_PORT}, detour))
    return tuple(flows)


def read_note(note: bytes) -> tuple[tuple[NextHop, ...], tuple[Backup, ...]]:
    """The next hops and the backups that a route's first flow records."""
    lists, offset = [], 0
    # What is left after the last list is padding.
    while len(note) - offset >= _HOP_LIST.size:
        port, label, count = _HOP_LIST.unpack_from(note, offset)
        start = offset + _HOP_LIST.size
        offset = start + count * _PAIR.size
        lists.append(Backup(port, label, tuple(map(NextHop._make, _PAIR.iter_unpack(note[start:offset])))))
    return lists[0].next_hops, tuple(lists[1:])


def _note(rule: RouteRule) -> bytes:
    return b"".join(
        _HOP_LIST.pack(port, label, len(hops)) + b"".join(_PAIR.pack(*hop) for hop in hops)
        for port, label, hops in (Backup(0, 0, rule.next_hops), *rule.backups)
    )


def _with_digest(*actions: Any) -> list[Any]:
    source_mac = ("eth_src_nxm", 0, 48)
    return [
        parser.NXActionStackPush(*source_mac),
        call(Stage.HASH),
        *actions,
        parser.NXActionStackPop(*source_mac),
    ]


def _pick_live(ports: Sequence[int]) -> Any:
    return parser.NXActionBundleLoad(
        algorithm=nx.NX_BD_ALG_HRW,
        fields=nx.NX_HASH_FIELDS_ETH_SRC,
        basis=0,
        slave_type=nx.NXM_OF_IN_PORT,
        n_slaves=len(ports),
        ofs_nbits=LOW_16_BITS,
        dst=OUT_PORT,
        slaves=ports,
    )


def _blocks(first: int, count: int) -> Iterator[int | tuple[int, int]]:
    """A range of slots, as values and masks."""
    while count:
        size = min(first & -first or count, 1 << count.bit_length() - 1)
        yield first if size == 1 else (first, ALL_BITS ^ size - 1)
        first, count = first + size, count - size
