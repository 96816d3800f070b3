"""The flow hash that the P4 program, the twin and `trace` all compute.

It multiplies, because a CRC is linear: seeds would only permute a CRC's results, so flows that chose alike
at one tier would choose alike at the next.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from controller.model.arrays import Ints

# Below 2**31, so that a product fits a signed 64-bit array.
MULTIPLIER = 0x2C1B3C6D
_WORD = 0xFFFF_FFFF

Words = TypeVar("Words", int, Ints)


def mix(state: Words, words: Iterable[Words]) -> Words:
    """Folds 32-bit words into a 32-bit state."""
    for word in words:
        state = (state ^ word) * MULTIPLIER & _WORD
        state = state ^ state >> 15
    return state


def flow_hash(
    seed: Words,
    source: Words,
    destination: Words,
    protocol: Words,
    source_port: Words,
    destination_port: Words,
    queue_pair: Words,
) -> Words:
    """16 bits. Ports are 0 unless the packet is TCP or UDP, and the queue pair is 0 unless it is RoCEv2.

    A route lays its next hops out in port order, each as often as its weight, and takes the one at this
    value modulo their count.
    """
    words = (source, destination, source_port << 16 | destination_port, protocol << 24 | queue_pair)
    return (mix(seed, words) * MULTIPLIER & _WORD) >> 16
