"""A small DCQCN-style sender and receiver that speak RoCEv2's framing over ordinary UDP sockets.

    python3 roce.py receive SECONDS
    python3 roce.py send HOST SECONDS MBIT_PER_S

The receiver answers a marked packet with a congestion notification (CNP). The sender cuts its rate by
alpha/2 for each, where alpha follows how often they come, and climbs back while none does. Timers are
stretched to a lab's speeds. Nothing is sent again, and the ICRC is zero.
"""

import json
import select
import socket
import struct
import sys
import time

PORT = 4791
# The base transport header: opcode, flags, partition key, BECN and queue pair, sequence number.
BTH = struct.Struct("!BBHII")
SEND_ONLY, CNP = 0x04, 0x81
BECN = 1 << 30
SENT_AT = struct.Struct("!d")
DATAGRAM_BYTES, FRAME_BITS = 1472, 1514 * 8
ECN_CAPABLE, ECN_MARKED, CNP_TOS = 0b10, 0b11, 48 << 2

CNP_GAP_S = 0.02
PERIOD_S = 0.025
GAIN = 1 / 16
FAST_RECOVERY_STEPS = 3
# As parts of the NIC's speed.
ADDITIVE_INCREASE, LEAST_RATE = 0.01, 0.01
REPORT_S = 0.25


class Dcqcn:
    def __init__(self) -> None:
        self.rate = self._target = self._alpha = 1.0
        self._calm_periods = 0

    def notified(self) -> None:
        self._target = self.rate
        self.rate = max(self.rate * (1 - self._alpha / 2), LEAST_RATE)
        self._alpha += GAIN * (1 - self._alpha)
        self._calm_periods = 0

    def period_passed(self) -> None:
        self._alpha *= 1 - GAIN
        self._calm_periods += 1
        if self._calm_periods > FAST_RECOVERY_STEPS:
            self._target = min(self._target + ADDITIVE_INCREASE, 1.0)
        self.rate = (self.rate + self._target) / 2


def bound(tos: int) -> socket.socket:
    endpoint = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    endpoint.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, tos)
    endpoint.setsockopt(socket.IPPROTO_IP, socket.IP_RECVTOS, 1)
    endpoint.bind(("", PORT))
    return endpoint


def send(host: str, seconds: float, line_bps: float) -> None:
    endpoint, control = bound(ECN_CAPABLE), Dcqcn()
    peer = socket.gethostbyname(host), PORT
    start = next_packet = next_period = time.monotonic()
    sequence = 0
    while (now := time.monotonic()) < start + seconds:
        if select.select([endpoint], [], [], max(0, min(next_packet, next_period) - now))[0]:
            if endpoint.recv(DATAGRAM_BYTES)[:1] == bytes([CNP]):
                control.notified()
                next_period = now + PERIOD_S
        elif next_period <= next_packet:
            control.period_passed()
            next_period += PERIOD_S
        else:
            header = BTH.pack(SEND_ONLY, 0, 0xFFFF, 1, sequence) + SENT_AT.pack(time.monotonic())
            endpoint.sendto(header.ljust(DATAGRAM_BYTES, b"\0"), peer)
            sequence += 1
            # After a pause it does not make up for more than a moment, which would be a burst.
            next_packet = max(next_packet, now - 0.005) + FRAME_BITS / (control.rate * line_bps)


def receive(seconds: float) -> None:
    """Prints a line of JSON for each quarter of a second, from the first packet on."""
    endpoint = bound(CNP_TOS)
    print(json.dumps({"listening": PORT}), flush=True)
    if not select.select([endpoint], [], [], 60)[0]:
        sys.exit("nothing arrived within a minute")
    expected: dict[str, int] = {}
    notified: dict[str, float] = {}
    start = time.monotonic()
    for period in range(1, round(seconds / REPORT_S) + 1):
        packets = lost = marked = 0
        delay_s = 0.0
        while (left := start + period * REPORT_S - time.monotonic()) > 0:
            if not select.select([endpoint], [], [], left)[0]:
                break
            data, [(_, _, tos)], _, (sender, _) = endpoint.recvmsg(DATAGRAM_BYTES, 64)
            now, sequence = time.monotonic(), BTH.unpack_from(data)[-1]
            packets += 1
            lost += sequence - expected.get(sender, 0)
            expected[sender] = sequence + 1
            # A lab's hosts share one clock.
            delay_s += now - SENT_AT.unpack_from(data, BTH.size)[0]
            if tos[0] & ECN_MARKED == ECN_MARKED:
                marked += 1
                if now - notified.get(sender, 0) >= CNP_GAP_S:
                    notified[sender] = now
                    endpoint.sendto(BTH.pack(CNP, 0, 0xFFFF, BECN | 1, 0) + bytes(20), (sender, PORT))
        figures = {
            "second": period * REPORT_S,
            "bps": round(packets * FRAME_BITS / REPORT_S),
            "packets": packets,
        }
        figures |= {"lost": lost, "marked": marked, "delay_ms": round(1000 * delay_s / max(packets, 1), 1)}
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["receive", seconds]:
            receive(float(seconds))
        case ["send", host, seconds, megabits]:
            send(host, float(seconds), float(megabits) * 1e6)
        case _:
            sys.exit(__doc__)
