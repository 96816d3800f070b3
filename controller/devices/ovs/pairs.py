"""Counts by destination. The switch learns a flow from a pair's first packet, and forgets idle ones."""

from __future__ import annotations

import struct
from ipaddress import IPv4Address

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.ovs.connection import PROTOCOL, Message
from controller.devices.ovs.flows import FlowEntry, make_flow, match_of
from controller.devices.ovs.stages import IPV4, Stage, apply
from controller.model.rules import MAX_PINS, SenderRule

MAX_PAIRS = 2 * MAX_PINS
IDLE_S = 10
_COOKIE, _PRIORITY = 2, 1

# os-ken lacks NXAST_LEARN2, the form with a limit. See lib/ofp-actions.c in Open vSwitch.
_LEARN2 = struct.Struct("!HH2xHQ2xB5xI4x")
_NICIRA, _SUBTYPE, _IMMEDIATE = 0x2320, 45, 1 << 13
_IN_PORT, _ETH_TYPE, _IP_DST, _METADATA = 0x0000_0002, 0x0000_0602, 0x0000_1004, 0x8000_0408


def _learn() -> object:
    body = _LEARN2.pack(_SUBTYPE, IDLE_S, _PRIORITY, _COOKIE, Stage.PAIR, MAX_PAIRS)
    body += struct.pack("!HHI2x", _IMMEDIATE | 16, IPV4["eth_type"], _ETH_TYPE)
    for field in (_METADATA, _IN_PORT, _IP_DST):
        body += struct.pack("!HI2xI2x", 8 * (field & 0xFF), field, field)
    return parser.OFPActionExperimenterUnknown(_NICIRA, body + bytes(-len(body) % 8))


# The packet that teaches it is not counted.
LEARNER = make_flow(Stage.PAIR, 0, IPV4, [apply(_learn())])


def pair_of(flow: FlowEntry) -> tuple[int, int, int] | None:
    """The tag, port and destination, if the switch learnt this flow."""
    if flow != FlowEntry(flow.id, b"", _COOKIE, expires=True) or flow.id[:2] != (Stage.PAIR, _PRIORITY):
        return None
    match match_of(flow.id):
        case {"metadata": int(tag), "in_port": int(port), "ipv4_dst": str(address)}:
            return tag, port, int(IPv4Address(address))
    return None


def forget(sender: SenderRule) -> Message:
    return parser.OFPFlowMod(
        PROTOCOL,
        table_id=Stage.PAIR,
        command=ofp.OFPFC_DELETE,
        out_port=ofp.OFPP_ANY,
        out_group=ofp.OFPG_ANY,
        match=parser.OFPMatch(in_port=sender.port, metadata=sender.tag),
    )
