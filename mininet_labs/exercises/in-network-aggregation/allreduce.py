"""Sums the workers' gradients at a parameter server, over UDP that may lose any packet.

A worker sends each chunk until the server answers with that chunk's sum. The server adds up whatever reaches
it, so it works whether or not a switch has done some of the adding.
"""

import argparse
import json
import select
import socket
import struct
import sys
import time
from random import Random

WORKERS = 4
EVERYONE = 2**WORKERS - 1
VALUES = 64
# The switch has this many slots, and chunk n uses slot n modulo that.
SLOTS = 8
# The switch sums what is sent to the first port, and leaves the others alone.
SUMMED_PORT, PLAIN_PORT, ANSWER_PORT = 4793, 4794, 4795
RESEND_S = 0.1
PATIENCE_S = 20
# Number, the workers whose values it holds, the workers that take part, and the values.
CHUNK = struct.Struct(f"!QII{VALUES}I")


def gradient(rank: int, number: int) -> list[int]:
    """Fixed-point values of 24 bits. A worker can compute the others' too, and so check each sum."""
    random = Random(number * WORKERS + rank)
    return [random.getrandbits(24) for _ in range(VALUES)]


def add(*vectors: list[int]) -> list[int]:
    return [sum(column) % 2**32 for column in zip(*vectors, strict=True)]


def serve(port: int) -> dict[str, int]:
    """Runs until its input is closed."""
    sums: dict[int, tuple[int, list[int]]] = {}
    addresses = [(socket.gethostbyname(f"gpu{rank + 1}"), ANSWER_PORT) for rank in range(WORKERS)]
    received_bytes = 0
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", port))
        print("ready", flush=True)
        while sys.stdin not in select.select([udp, sys.stdin], [], [])[0]:
            datagram, address = udp.recvfrom(2048)
            if len(datagram) != CHUNK.size:
                continue
            received_bytes += len(datagram)
            number, workers, _, *values = CHUNK.unpack(datagram)
            have, total = sums.get(number, (0, [0] * VALUES))
            # A repeat shows that one worker lacks the answer. A sum that is new is news to all.
            listeners = [address] if have == EVERYONE else addresses
            if have != EVERYONE and workers == EVERYONE:
                have, total = workers, values
            elif not have & workers:
                have, total = have | workers, add(total, values)
            sums[number] = have, total
            for listener in listeners if have == EVERYONE else ():
                udp.sendto(CHUNK.pack(number, have, EVERYONE, *total), listener)
    return {"received_bytes": received_bytes}


def work(rank: int, port: int, chunks: int, run: int) -> dict[str, int]:
    """Starts when its input is closed, so that all the workers can start together."""
    numbers = range(run << 32, (run << 32) + chunks)
    # When each unanswered chunk was last sent.
    waiting = dict.fromkeys(numbers[:SLOTS], 0.0)
    counts = {"right": 0, "wrong": 0, "resent": 0}
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", ANSWER_PORT))
        server = socket.gethostbyname("server"), port
        print("ready", flush=True)
        sys.stdin.read()
        deadline = time.monotonic() + PATIENCE_S
        while waiting and (now := time.monotonic()) < deadline:
            for number, sent in waiting.items():
                if now - sent > RESEND_S:
                    udp.sendto(CHUNK.pack(number, 1 << rank, EVERYONE, *gradient(rank, number)), server)
                    waiting[number] = now
                    counts["resent"] += sent > 0
            if select.select([udp], [], [], RESEND_S / 10)[0]:
                number, _, _, *values = CHUNK.unpack(udp.recv(2048))
                if waiting.pop(number, None) is not None:
                    expected = add(*(gradient(each, number) for each in range(WORKERS)))
                    counts["right" if values == expected else "wrong"] += 1
                    # Only now is the slot free.
                    if number + SLOTS in numbers:
                        waiting[number + SLOTS] = 0.0
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["server", *map(str, range(WORKERS))], help="or a worker's rank")
    parser.add_argument("--plain", action="store_true", help="leave all the adding to the server")
    parser.add_argument("--chunks", type=int, default=400)
    parser.add_argument("--run", type=int, default=1, help="must rise from one run to the next")
    given = parser.parse_args()
    port = PLAIN_PORT if given.plain else SUMMED_PORT
    if given.role == "server":
        print(json.dumps(serve(port)))
    else:
        print(json.dumps(work(int(given.role), port, given.chunks, given.run)))


if __name__ == "__main__":
    main()
