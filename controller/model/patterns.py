"""Who sends to whom in each pattern, for many groups at once. Members index the caller's arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from intents.errors import InputError
from intents.model import Pattern
from intents.syntax.units import MAX_RATE_BPS, format_rate


class Edges(NamedTuple):
    source: Ints
    destination: Ints
    bps: Ints


class Exchange(NamedTuple):
    """The NICs of one all-to-all, what each sends over the fabric, and their scale-up domains."""

    nics: Ints
    bps: Ints
    domain: Ints


def edges(pattern: Pattern, group: Ints, bps: int) -> Edges:
    """Member `i` is in `group[i]`, in rank order. A group's edges are equal, and its busiest sends `bps`."""
    order, start, size = _laid_out(group)
    rank = np.arange(len(group)) - start
    starts = np.flatnonzero(rank == 0)

    # Each holds one peer for every member, or the member's own rank where it has none.
    if pattern is Pattern.RING:
        peers = [(rank + 1) % size]
    elif pattern is Pattern.TREE:
        peers = [_tree_parent(rank, size), _second_tree_parent(rank, size)]
    else:
        peers = [np.minimum(rank + 1, size - 1)]
    source = np.concatenate([np.flatnonzero(peer != rank) for peer in peers])
    destination = np.concatenate([(start + peer)[peer != rank] for peer in peers])
    if pattern in (Pattern.TREE, Pattern.PIPELINE):
        source, destination = np.concatenate((source, destination)), np.concatenate((destination, source))

    busiest = np.maximum.reduceat(np.bincount(source, minlength=len(group)), starts)
    rates = np.maximum(bps // np.repeat(busiest, size[starts])[source], 1)
    return Edges(order[source], order[destination], rates)


def usual_pairings(group: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Senders and receivers: the ring each way, then partners at powers of two, then shifts by them."""
    order, start, size = _laid_out(group)
    rank = np.arange(len(group)) - start
    distances = [1 << bit for bit in range(int(size.max() - 1).bit_length())]
    for peer in chain(
        ((rank + way) % size for way in (1, -1)),
        (rank ^ distance for distance in distances),
        ((rank + way * distance) % size for distance in distances[1:] for way in (1, -1)),
    ):
        sends = (peer != rank) & (peer < size)
        yield order[sends], order[(start + peer)[sends]]


def exchange_edges(exchange: Exchange) -> Edges:
    source, destination = np.nonzero(exchange.domain[:, None] != exchange.domain)
    bps = np.maximum(exchange.bps[source] // np.bincount(source)[source], 1)
    return Edges(exchange.nics[source], exchange.nics[destination], bps)


def reverse(edges: Edges) -> Edges:
    return Edges(edges.destination, edges.source, edges.bps)


def scaled_to(edges: Edges, bps: int) -> Edges:
    """In the same proportions, so that the busiest end sends or receives `bps`."""
    busiest = max(np.bincount(ends, edges.bps).max() for ends in edges[:2])
    return edges._replace(bps=np.maximum((edges.bps / busiest * bps).astype(np.int64), 1))


def merge(parts: Sequence[Edges]) -> Edges:
    """Adds up the edges that join the same two ends."""
    source, destination, bps = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((destination, source))
    source, destination, bps = source[order], destination[order], bps[order]
    starts = np.flatnonzero(np.diff(source, prepend=-1) | np.diff(destination, prepend=-1))
    check_total(float(np.add.reduceat(bps, starts, dtype=np.float64).max()))
    return Edges(source[starts], destination[starts], np.add.reduceat(bps, starts))


def check_total(bps: float) -> None:
    """Keeps sums of rates from overflowing."""
    if bps > MAX_RATE_BPS:
        raise InputError(
            f"one NIC's traffic adds up to more than {format_rate(MAX_RATE_BPS)}", field="bandwidth"
        )


def share_outside_domain(group: Ints, domain: Ints, bps: int) -> Ints:
    """What each member sends to other domains when it spreads `bps` evenly over the rest of its group."""
    size = sizes(group)
    outside, others = size - sizes(combine(group, domain)), np.maximum(size - 1, 1)
    # In two parts, because bps * outside can pass 64 bits.
    share = bps // others * outside + bps % others * outside // others
    return np.where(outside > 0, np.maximum(share, 1), 0)


def combine(first: Ints, second: Ints) -> Ints:
    """One key for each distinct pair of keys."""
    return first * (int(second.max()) + 1) + second


def sizes(key: Ints) -> Ints:
    """For each member, how many share its key."""
    _, inverse, counts = np.unique(key, return_inverse=True, return_counts=True)
    return counts[inverse]


def ordinals(key: Ints) -> Ints:
    """For each member, how many before it share its key."""
    order = np.argsort(key, kind="stable")
    result = np.empty_like(key)
    result[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return result


def _laid_out(group: Ints) -> tuple[Ints, Ints, Ints]:
    """The members, group by group, and for each of them where its group starts and how large it is."""
    order = np.argsort(group, kind="stable")
    _, starts, counts = np.unique(group[order], return_index=True, return_counts=True)
    return order, np.repeat(starts, counts), np.repeat(counts, counts)


def _tree_parent(rank: Ints, size: Ints) -> Ints:
    """The in-order binary tree that NCCL uses, rooted at rank 0, whose leaves are the odd ranks."""
    lowest_bit = rank & -rank
    above = (rank ^ lowest_bit) | (lowest_bit << 1)
    return np.where(above < size, above, rank ^ lowest_bit)


def _second_tree_parent(rank: Ints, size: Ints) -> Ints:
    """The first tree mirrored, or shifted by one for an odd size, so that its leaves do the work here."""
    mirrored = size - 1 - _tree_parent(size - 1 - rank, size)
    shifted = (_tree_parent((rank - 1) % size, size) + 1) % size
    return np.where(size % 2 == 0, mirrored, shifted)
