"""Decodes INT-MD 2.1 and Telemetry Report 2.0 from the specifications' layouts alone.

It shares nothing with the controller or the P4 program: it follows each length and bitmap that it finds.
"""

from types import SimpleNamespace

# By bit of the instruction bitmap, most significant first.
METADATA = {
    0: {"node": 32},
    1: {"ingress_port": 16, "egress_port": 16},
    2: {"latency": 32},
    3: {"queue": 8, "occupancy": 24},
    4: {"ingress_timestamp": 64},
    5: {"egress_timestamp": 64},
    6: {"level2_ingress": 32, "level2_egress": 32},
    7: {"utilisation": 32},
    8: {"buffer": 8, "buffer_occupancy": 24},
}
REPORT_METADATA = {bit: fields for bit, fields in METADATA.items() if bit} | {
    15: {"drop_queue": 8, "drop_reason": 8, "padding": 16}
}


class Bits:
    def __init__(self, data):
        self._value, self.left = int.from_bytes(data), 8 * len(data)

    def take(self, width):
        assert width <= self.left, "a length runs past the end"
        self.left -= width
        return self._value >> self.left & (1 << width) - 1

    def words(self, count):
        return Bits(self.take(32 * count).to_bytes(4 * count))

    def fields(self, **widths):
        return SimpleNamespace(**{name: self.take(width) for name, width in widths.items()})

    def by_bitmap(self, bitmap, layout):
        present = [bit for bit in range(16) if bitmap & 0x8000 >> bit]
        return self.fields(**{name: width for bit in present for name, width in layout[bit].items()})


def read_int(bits):
    """The TCP/UDP shim and all that it covers. `hops` is in the order of travel."""
    shim = bits.fields(type=4, next_protocol=2, reserved=2, words=8, unused=8, original_dscp=6, spare=2)
    assert (shim.type, shim.next_protocol, shim.reserved) == (1, 0, 0)
    body = bits.words(shim.words)
    header = body.fields(
        version=4, discard=1, hops_exceeded=1, mtu_exceeded=1, reserved=12, hop_words=5, remaining_hops=8
    )
    rest = body.fields(instructions=16, domain=16, domain_instructions=16, domain_flags=16)
    assert (header.version, header.reserved) == (2, 0)
    header.original_dscp, header.hops = shim.original_dscp, []
    while body.left:
        hop = body.words(header.hop_words)
        header.hops.insert(0, hop.by_bitmap(rest.instructions, METADATA))
        assert not hop.left
    return header


def read_packet(bits):
    """IPv4, then the fixed part of TCP or UDP, then INT if the DSCP's last bit says so."""
    packet = bits.fields(
        version=4, words=4, dscp=6, ecn=2, length=16, identification=16, flags=3, offset=13,
        ttl=8, protocol=8, checksum=16, source=32, destination=32,
    )  # fmt: skip
    assert packet.version == 4
    packet.telemetry = None
    if bits.left and packet.protocol in (6, 17):
        packet.source_port, packet.destination_port = bits.take(16), bits.take(16)
        bits.words(4 if packet.protocol == 6 else 1)
        if packet.dscp & 1:
            packet.telemetry = read_int(bits)
    return packet


def read_report(datagram):
    """A datagram of one INT report about an IPv4 packet. `path` ends with the switch that sent it."""
    bits = Bits(datagram)
    report = bits.fields(
        version=4, hardware_id=6, sequence=22, node=32, type=4, inner_type=4, words=8, metadata_words=8,
        dropped=1, congested=1, tracked=1, intermediate=1, reserved=4,
    )  # fmt: skip
    assert (report.version, report.type, report.inner_type, report.reserved) == (2, 1, 4, 0)
    assert bits.left == 32 * report.words
    main = bits.fields(bitmap=16, domain=16, domain_bitmap=16, domain_status=16)
    metadata = bits.words(report.metadata_words)
    report.hop = metadata.by_bitmap(main.bitmap, REPORT_METADATA)
    report.hop.node = report.node
    # The specification leaves the rest to the domain. This is the layout in docs/pipeline.md.
    assert (main.domain, main.domain_bitmap) == (0x5746, 0xF800)
    report.weft = metadata.fields(
        tag=64, label=64, queue_pair=32, job=32, priority=8, stage=8, flags=8, job_version=8,
        burst_peak=32, burst_duration_us=32,
    )  # fmt: skip
    report.packet = read_packet(bits)
    assert not metadata.left and not bits.left
    assert report.tracked or not report.packet.telemetry
    report.path = [*(report.packet.telemetry.hops if report.packet.telemetry else ()), report.hop]
    return report
