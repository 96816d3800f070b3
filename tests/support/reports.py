"""Writes the reports that BMv2 would send about a path. `test_collector` holds them to the specification."""

import struct
from collections import Counter

from controller.model.tags import stream_tag

TCP, UDP = 6, 17


def links_through(fabric, *names):
    """From a host, through switches, to a host."""
    nodes = [fabric.node_by_name[name] for name in names]
    leaving = map(fabric.links_from, nodes)
    return [
        int(links[fabric.link_target[links] == to][0]) for links, to in zip(leaving, nodes[1:], strict=False)
    ]


class Reporter:
    """Numbers reports as the switches do."""

    def __init__(self, fabric):
        self.fabric = fabric
        self.sequences = Counter()
        self._address = dict(zip(fabric.nic_cable.tolist(), fabric.nic_address.tolist(), strict=True))

    def report(
        self, links, latencies_us, *, number=0, depth=0, protocol=UDP, source_port=49152, marked=False,
        drop=0, burst=None, tracked=True,
    ):  # fmt: skip
        """(switch, datagram). `links` begins with the source's own, and `burst` is (peak, duration)."""
        fabric, queue = self.fabric, 3 if number else 0
        hops = [
            (
                int(fabric.link_source[out]),
                int(fabric.link_port[into ^ 1]),
                int(fabric.link_port[out]),
                latency,
            )
            for into, out, latency in zip(links[:-1], links[1:], latencies_us, strict=True)
        ]
        *earlier, (node, in_port, out_port, latency_us) = hops
        stack = b""
        if earlier and tracked:
            words = 3 + 4 * len(earlier)
            stack = struct.pack(
                ">BBHIII", 0x10, words, 0, 2 << 28 | 4 << 8 | 15 - len(earlier), 0xF000 << 16, 0
            )
            stack += b"".join(struct.pack(">IHHII", *hop, queue << 24 | depth) for hop in reversed(earlier))
        ends = (self._address.get(link >> 1, 0) for link in (links[0], links[-1]))
        service = bool(stack) << 2 | (3 if marked else 2)
        packet = struct.pack(">BBHIBBHII", 0x45, service, 1500, 0, 61, protocol, 0, *ends)
        packet += struct.pack(">HH", source_port, 5201).ljust(20 if protocol == TCP else 8, b"\x50") + stack
        metadata = struct.pack(">HHII", in_port, out_port, latency_us, queue << 24 | depth)
        metadata += struct.pack(">BBH", queue, drop, 0) if drop else b""
        metadata += struct.pack(">QQIQII", stream_tag(number, 0), 0, 0, 0, *(burst or (0, 0)))
        body = struct.pack(">4H", 0x7000 | bool(drop), 0x5746, 0xF800, 0) + metadata + packet
        flags = bool(drop) << 7 | bool(burst) << 6 | tracked << 5
        sequence = self.sequences[node, out_port % 64] % (1 << 22)
        self.sequences[node, out_port % 64] += 1
        group = struct.pack(">II", 2 << 28 | out_port % 64 << 22 | sequence, node)
        return node, group + bytes((0x14, len(body) // 4, len(metadata) // 4, flags)) + body
