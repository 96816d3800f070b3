"""Flows and meters as values that compare equal exactly when the switch would treat them alike."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.ovs.connection import PROTOCOL, Message

_FLOW_STATS = struct.Struct("!HBx8xHHH6xQQQ")
_MATCH_HEADER = struct.Struct("!HH")


class FlowId(NamedTuple):
    """Adding a flow replaces the one with the same id. `fields` are OXM entries, sorted."""

    table: int
    priority: int
    fields: tuple[bytes, ...]


class FlowEntry(NamedTuple):
    id: FlowId
    instructions: bytes
    cookie: int = 0
    expires: bool = False


class FlowCount(NamedTuple):
    packets: int = 0
    bytes: int = 0


class DropMeter(NamedTuple):
    """A meter with one band, which drops."""

    rate_kbps: int
    burst_kbits: int


def make_flow(
    table: int, priority: int, match: Mapping[str, object], instructions: Iterable[Any] = (), cookie: int = 0
) -> FlowEntry:
    fields = []
    for name, value in match.items():
        field = bytearray()
        ofp.oxm_serialize(*ofp.oxm_from_user(name, value), field, 0)
        fields.append(bytes(field))
    encoded = bytearray()
    for instruction in instructions:
        instruction.serialize(encoded, len(encoded))
    return FlowEntry(FlowId(int(table), priority, tuple(sorted(fields))), bytes(encoded), cookie)


def parse_flow(entry: bytes) -> tuple[FlowEntry, FlowCount]:
    """Reads one entry of a flow statistics reply."""
    _, table, priority, idle_s, hard_s, cookie, packets, octets = _FLOW_STATS.unpack_from(entry)
    _, match_length = _MATCH_HEADER.unpack_from(entry, _FLOW_STATS.size)
    fields, offset = [], _FLOW_STATS.size + _MATCH_HEADER.size
    while offset < _FLOW_STATS.size + match_length:
        fields.append(entry[offset : offset + 4 + entry[offset + 3]])
        offset += len(fields[-1])
    flow_id = FlowId(table, priority, tuple(sorted(fields)))
    flow = FlowEntry(flow_id, entry[offset + -offset % 8 :], cookie, expires=bool(idle_s or hard_s))
    return flow, FlowCount(packets, octets)


def match_of(flow_id: FlowId) -> dict[str, Any]:
    return dict(ofp.oxm_to_user(*ofp.oxm_parse(field, 0)[:3]) for field in flow_id.fields)


def steps_of(flow: FlowEntry) -> Iterator[Any]:
    """The flow's instructions, with the actions in place of the instruction that holds them."""
    offset = 0
    while offset < len(flow.instructions):
        instruction = parser.OFPInstruction.parser(flow.instructions, offset)
        yield from getattr(instruction, "actions", [instruction])
        offset += instruction.len


class _EncodedFlowMod(parser.OFPFlowMod):  # type: ignore[misc]
    """Carries a match and instructions that are already encoded, so it can name any flow that was read."""

    def __init__(self, command: int, flow: FlowEntry, flags: int = 0) -> None:
        super().__init__(
            PROTOCOL,
            cookie=flow.cookie,
            table_id=flow.id.table,
            command=command,
            priority=flow.id.priority,
            out_port=ofp.OFPP_ANY,
            out_group=ofp.OFPG_ANY,
            flags=flags,
        )
        self._flow = flow

    def _serialize_body(self) -> None:
        super()._serialize_body()
        # A field must follow those that it depends on: the standard ones in order, then the extensions.
        standard = ofp.OFPXMC_OPENFLOW_BASIC.to_bytes(2)
        fields = b"".join(sorted(self._flow.id.fields, key=lambda field: not field.startswith(standard)))
        match = _MATCH_HEADER.pack(ofp.OFPMT_OXM, _MATCH_HEADER.size + len(fields)) + fields
        start = ofp.OFP_FLOW_MOD_SIZE - ofp.OFP_MATCH_SIZE
        self.buf[start:] = match + bytes(-len(match) % 8) + self._flow.instructions


def add_flow(flow: FlowEntry, *, reset_counts: bool = False) -> Message:
    return _EncodedFlowMod(ofp.OFPFC_ADD, flow, ofp.OFPFF_RESET_COUNTS if reset_counts else 0)


def delete_flow(flow_id: FlowId) -> Message:
    return _EncodedFlowMod(ofp.OFPFC_DELETE_STRICT, FlowEntry(flow_id, b""))


def in_bundle(changes: Iterable[tuple[object, Message]]) -> Iterator[tuple[object, Message]]:
    """Wraps flow changes so that packets meet all of them or none."""
    flags = ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED
    yield "a bundle", parser.ONFBundleCtrlMsg(PROTOCOL, 1, ofp.ONF_BCT_OPEN_REQUEST, flags, [])
    for subject, change in changes:
        yield subject, parser.ONFBundleAddMsg(PROTOCOL, 1, flags, change, [])


def end_bundle(*, commit: bool) -> tuple[object, Message]:
    request = ofp.ONF_BCT_COMMIT_REQUEST if commit else ofp.ONF_BCT_DISCARD_REQUEST
    return "a bundle", parser.ONFBundleCtrlMsg(
        PROTOCOL, 1, request, ofp.ONF_BF_ATOMIC | ofp.ONF_BF_ORDERED, []
    )


_METER_FLAGS = ofp.OFPMF_KBPS | ofp.OFPMF_BURST | ofp.OFPMF_STATS


def set_meter(meter_id: int, meter: DropMeter, *, exists: bool) -> Message:
    band = parser.OFPMeterBandDrop(meter.rate_kbps, meter.burst_kbits)
    command = ofp.OFPMC_MODIFY if exists else ofp.OFPMC_ADD
    return parser.OFPMeterMod(PROTOCOL, command, _METER_FLAGS, meter_id, [band])


def delete_meter(meter_id: int) -> Message:
    return parser.OFPMeterMod(PROTOCOL, ofp.OFPMC_DELETE, 0, meter_id)


def parse_meter(config: Any) -> DropMeter | None:
    """None for a kind of meter that `set_meter` does not make."""
    if config.flags != _METER_FLAGS or [band.type for band in config.bands] != [ofp.OFPMBT_DROP]:
        return None
    return DropMeter(config.bands[0].rate, config.bands[0].burst_size)


def delete_group(group_id: int) -> Message:
    return parser.OFPGroupMod(PROTOCOL, ofp.OFPGC_DELETE, ofp.OFPGT_ALL, group_id)
