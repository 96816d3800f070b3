"""Decodes Telemetry Report 2.0, as `p4/stages/telemetry.p4` sends it, thousands at a time.

    group header │ report header │ its own hop │ [drop] │ Weft's metadata │ IPv4 │ [TCP or UDP] │ [INT, hops]
         2              3               3          1             9            5        5 or 2       4 + 4 each

Reports of one length are a matrix of words. Most of them repeat one another in all but their measurements, so
they are first sorted into flows: reports that agree in every other bit that is read. Only one report of each
flow is then parsed and checked.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Bools, Floats, Ints
from controller.telemetry.grouping import KeyGroups

Words: TypeAlias = NDArray[np.uint32]

SEQUENCE_BITS = 22
HARDWARE_IDS = 64
MAX_HOPS = 15
# No queue is this slow or this deep. All ones, which INT uses for "unavailable", is beyond both.
MAX_LATENCY_US = 60_000_000
MAX_DEPTH_PACKETS = 1 << 19

# By the code in a drop report.
DROP_REASONS = (
    *("", "CLOSED_PORT", "NOT_IPV4", "MALFORMED", "FALSE_SOURCE", "FORGED_TELEMETRY", "TTL_EXPIRED"),
    *(
        "SENDER_EXCESS",
        "NO_ROUTE",
        "FENCED",
        "RECEIVER_EXCESS",
        "QUEUE_FULL",
        "RETRANSMISSION_SHED",
        "LINK_DOWN",
    ),
)

# Words, counted as if there were no drop word.
_GROUP, _NODE, _HEADER, _BITS, _DOMAIN_BITS, _PORTS, _LATENCY, _QUEUE, _TAG_HIGH, _TAG_LOW = range(10)
_QUEUE_PAIR, _BURST_PEAK, _BURST_DURATION = 12, 15, 16
_IPV4, _PROTOCOL, _SOURCE, _DESTINATION, _TRANSPORT = 17, 19, 20, 21, 22
_DROP_WORD = 8
_INT_HEADER_WORDS = _HOP_WORDS = 4

_DROPPED, _CONGESTED, _TRACKED = 0x80, 0x40, 0x20
_TCP, _UDP = 6, 17
_ALL = 0xFFFF_FFFF
_BLOCK = 512


class _ReportLayout(NamedTuple):
    # None where the report ends with the IPv4 header.
    protocol: int | None
    # Where the INT headers start, and how many hops follow them.
    shim: int | None = None
    earlier_hops: int = 0


def _layouts() -> Iterator[tuple[int, _ReportLayout]]:
    yield _TRANSPORT, _ReportLayout(None)
    for protocol, words in ((_TCP, 5), (_UDP, 2)):
        shim = _TRANSPORT + words
        yield shim, _ReportLayout(protocol)
        for hops in range(1, MAX_HOPS + 1):
            yield shim + _INT_HEADER_WORDS + _HOP_WORDS * hops, _ReportLayout(protocol, shim, hops)


_LAYOUT_BY_WORDS = dict(_layouts())
REPORT_SIZES = frozenset(4 * (words + drop_word) for words in _LAYOUT_BY_WORDS for drop_word in (0, 1))
# The multipliers are secret, so no sender can aim to give two different reports one signature.
_SIGNATURE_BITS = 47
_MULTIPLIERS = np.random.default_rng().integers(-(2**63), 2**63, 128)


@dataclass(frozen=True, slots=True, kw_only=True)
class Flows:
    """Reports with one layout. Nothing here may be believed of a flow that is not `well_formed`."""

    # By report.
    flow: Ints
    sequence: Ints
    path_latency_us: Floats
    marked: Bools

    # By flow.
    well_formed: Bools
    reports: Ints
    hardware_id: Ints
    delivered: Bools
    burst: Bools
    # 0 unless the packet was dropped.
    drop_reason: Ints
    tag: Ints
    source: Ints
    destination: Ints
    protocol: Ints
    # The source port in the upper half.
    ports: Ints
    queue_pair: Ints
    burst_peak: Words
    burst_duration_us: Words

    # By hop, first to last, and flow. The last hop sent the report.
    node: Ints
    in_port: Ints
    out_port: Ints
    queue: Words
    latency_sum_us: Floats
    latency_peak_us: Words
    depth_peak: Words


def decode(records: memoryview, size: int) -> Iterator[Flows]:
    """Each record is a datagram of `size` bytes, then a word for its sender. Misfits are left out."""
    width = size // 4
    matrix = np.frombuffer(records, ">u4").reshape(-1, width + 1)
    dropped = matrix[:, _HEADER] & _DROPPED != 0
    if dropped.any():
        if width - 1 in _LAYOUT_BY_WORDS:
            # With the drop word moved to the end, every other word is in its usual place.
            columns = [*range(_DROP_WORD), *range(_DROP_WORD + 1, width + 1), _DROP_WORD]
            yield _flows(matrix[dropped].take(columns, axis=1), width - 1)
        matrix = matrix[~dropped]
    if len(matrix) and width in _LAYOUT_BY_WORDS:
        yield _flows(matrix, width)


def _scan(matrix: Words, identifying: Iterable[tuple[int, int]], measured: list[int]) -> tuple[Ints, Words]:
    """Each report's signature, and a row for each measured word. It works on a block that fits the cache."""
    masks = np.zeros(matrix.shape[1], ">u4")
    for word, mask in identifying:
        masks[word] = mask
    # A signature is the same in any byte order, so nothing is swapped for it.
    raw, raw_masks = matrix.view(np.uint32), np.tile(masks.view(np.uint32), (min(len(matrix), _BLOCK), 1))
    signature, measures = np.empty(len(matrix), np.int64), np.empty((len(measured), len(matrix)), np.uint32)
    for start in range(0, len(matrix), _BLOCK):
        block = slice(start, start + _BLOCK)
        masked = raw[block] & raw_masks[: len(matrix) - start]
        np.einsum("ij,j->i", masked.astype(np.int64), _MULTIPLIERS[: len(masks)], out=signature[block])
        measures[:, block] = matrix[block].T[measured]
    return signature, measures


def _flows(matrix: Words, width: int) -> Flows:
    layout = _LAYOUT_BY_WORDS[width]
    # Where each hop's ports are. Its latency and its queue follow.
    stack = (layout.shim or 0) + _INT_HEADER_WORDS
    hops = np.array([*(stack + _HOP_WORDS * n + 1 for n in reversed(range(layout.earlier_hops))), _PORTS])
    appended = ((word, _ALL) for word in range(width, matrix.shape[1]))
    measured = [_GROUP, _IPV4, _BURST_DURATION, _BURST_PEAK, *hops + 2, *hops + 1]
    signature, measures = _scan(matrix, chain(_identifying_bits(layout, hops.tolist()), appended), measured)
    depths, latencies = slice(3, 4 + len(hops)), slice(4 + len(hops), None)
    measures[4 : 4 + len(hops)] &= 0xFF_FFFF
    credible = measures[latencies].max(axis=0) <= MAX_LATENCY_US
    credible &= measures[depths].max(axis=0) <= MAX_DEPTH_PACKETS

    groups = KeyGroups(signature >> 64 - _SIGNATURE_BITS & (1 << _SIGNATURE_BITS) - 2 | credible)
    flow = matrix.take(groups.first, axis=0).T.astype(np.uint32, order="C")
    group, ipv4, latency = measures[0], measures[1], measures[latencies]
    peaks = groups.peaks(measures[2:])
    drop_reason = flow[-1] >> 16 & 0xFF if len(flow) > width + 1 else None
    well_formed = _well_formed(flow[:width], layout, drop_reason)

    def wide(words: Words) -> Ints:
        return words.astype(np.int64)

    flags, ports, none = flow[_HEADER], wide(flow[hops]), np.zeros(len(groups.first), np.int64)
    return Flows(
        flow=groups.group,
        sequence=wide(group & (1 << SEQUENCE_BITS) - 1),
        path_latency_us=latency.sum(axis=0, dtype=np.float64),
        marked=ipv4 & 0x3_0000 == 0x3_0000,
        well_formed=well_formed & credible[groups.first] & (flow[_NODE] == flow[width]),
        reports=np.bincount(groups.group),
        hardware_id=wide(flow[_GROUP] >> SEQUENCE_BITS & HARDWARE_IDS - 1),
        delivered=flags & (_TRACKED | _DROPPED) == _TRACKED,
        burst=flags & _CONGESTED != 0,
        drop_reason=none if drop_reason is None else wide(drop_reason),
        tag=wide(flow[_TAG_HIGH] & 0xFF) << 32 | flow[_TAG_LOW],
        source=wide(flow[_SOURCE]),
        destination=wide(flow[_DESTINATION]),
        protocol=wide(flow[_PROTOCOL] >> 16 & 0xFF),
        ports=wide(flow[_TRANSPORT]) if layout.protocol else none,
        queue_pair=wide(flow[_QUEUE_PAIR]),
        burst_peak=peaks[1],
        burst_duration_us=peaks[0],
        node=wide(flow[[*(hops[:-1] - 1), _NODE]]),
        in_port=ports >> 16,
        out_port=ports & 0xFFFF,
        queue=flow[hops + 2] >> 24,
        latency_sum_us=groups.sums(latency),
        latency_peak_us=peaks[2 + len(hops) :],
        depth_peak=peaks[2 : 2 + len(hops)],
    )


def _identifying_bits(layout: _ReportLayout, hops: list[int]) -> Iterator[tuple[int, int]]:
    """Every bit that is read from the first report of a flow alone."""
    whole = [_NODE, _HEADER, _BITS, _DOMAIN_BITS, _TAG_HIGH, _TAG_LOW, _QUEUE_PAIR, _SOURCE, _DESTINATION]
    whole += hops + [ports - 1 for ports in hops[:-1]]
    if layout.protocol:
        whole.append(_TRANSPORT)
    if layout.shim:
        whole += range(layout.shim, layout.shim + 3)
    yield from ((word, _ALL) for word in whole)
    yield from ((ports + 2, 0xFF00_0000) for ports in hops)
    yield from ((_GROUP, 0xFFC0_0000), (_IPV4, 0xF004_0000), (_PROTOCOL, 0x00FF_0000))


def _well_formed(flow: Words, layout: _ReportLayout, drop_reason: Words | None) -> Bools:
    drop_words = int(drop_reason is not None)
    header, flags = flow[_HEADER] >> 8, flow[_HEADER] & 0xFF
    good: Bools = flow[_GROUP] >> 28 == 2
    # An INT report about an IPv4 packet, its length, and the length of its metadata.
    good &= header == 0x14 << 16 | (len(flow) - 3 + drop_words) << 8 | 12 + drop_words
    good &= (flow[_BITS] == 0x7000_5746 | drop_words << 16) & (flow[_DOMAIN_BITS] == 0xF800_0000)
    good &= (flow[_TAG_HIGH] <= 0xFF) & (flow[_IPV4] >> 28 == 4)
    if drop_reason is None:
        good &= (flags | _CONGESTED | _TRACKED == _CONGESTED | _TRACKED) & (flags != 0)
    else:
        good &= (flags == _DROPPED | _TRACKED) & (drop_reason > 0) & (drop_reason < len(DROP_REASONS))
    tracked = flags & _TRACKED != 0
    good &= flow[_PROTOCOL] >> 16 & 0xFF == layout.protocol if layout.protocol else ~tracked
    if layout.shim:
        shim, metadata, instructions = flow[layout.shim : layout.shim + 3]
        good &= tracked & (flow[_IPV4] & 0x4_0000 != 0)
        good &= shim >> 16 == 0x1000 | 3 + _HOP_WORDS * layout.earlier_hops
        good &= metadata == 2 << 28 | _HOP_WORDS << 8 | MAX_HOPS - layout.earlier_hops
        good &= instructions == 0xF000_0000
    return good
