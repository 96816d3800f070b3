"""Checks grants from first principles. It shares no code with the planner, and trusts none of its sums.

It follows every sender's packets through the routes, and finds each link's worst case with a linear program.
"""

from collections import defaultdict
from functools import cache, partial
from itertools import pairwise, product

import numpy as np
from scipy.optimize import linprog

HOST, SWITCH = 0, 1


def rows(record, *names):
    return zip(*(getattr(record, name).tolist() for name in names), strict=True)


class Walker:
    """Where one grant's packets go while these cables are down."""

    def __init__(self, fabric, grant, down=frozenset()):
        self.fabric = fabric
        self.far = {a: b for pair in grant.circuits for a, b in (pair, pair[::-1])}
        self.down = set(down) | {self.far[cable] for cable in down if cable in self.far}
        self.routes, self.backups = defaultdict(list), defaultdict(list)
        for label, leaf, link, weight in rows(grant.routes, "label", "leaf", "link", "weight"):
            self.routes[label, int(fabric.link_source[link]), leaf].append((link, weight, label))
        if grant.protection:
            columns = ("label", "leaf", "link", "detour_link", "weight", "detour_label")
            for label, leaf, link, *hop in rows(grant.protection, *columns):
                self.backups[label, leaf, link].append(tuple(hop))
        self.paths = cache(self._paths)

    def next_hops(self, label, switch, leaf):
        keys = ((label, switch, toward) for toward in (leaf, -2 - int(self.fabric.pod[leaf]), -1))
        hops = next((self.routes[key] for key in keys if key in self.routes), None)
        assert hops, f"no route at {self.fabric.names[switch]} toward {self.fabric.names[leaf]}"
        assert sum(weight for _, weight, _ in hops) <= 256
        return hops

    def beyond(self, link):
        cable = link >> 1
        return int(self.fabric.end_a[self.far[cable]] if cable in self.far else self.fabric.link_target[link])

    def _paths(self, label, switch, leaf, hops_left=64):
        """Each path as its links, with the share of the packets that take it."""
        if switch == leaf:
            return [((), 1.0)]
        assert hops_left, "the routes loop"
        found = []
        for link, share, _ in shared(self.next_hops(label, switch, leaf)):
            ways = [(link, 1, label)]
            if link >> 1 in self.down:
                ways = self.backups.get((label, leaf, link))
                assert ways, f"no backup for {self.fabric.describe_link(link)}"
            for way, part, onward in shared(ways):
                assert way >> 1 not in self.down and self.fabric.link_source[way] == switch
                assert self.fabric.kind[self.beyond(way)] == SWITCH
                rest = self.paths(onward, self.beyond(way), leaf, hops_left - 1)
                found += [((way, *links), share * part * tail) for links, tail in rest]
        return found

    def turns_back(self, links):
        tier = self.fabric.tier
        slopes = [np.sign(tier[self.beyond(link)] - tier[self.fabric.link_source[link]]) for link in links]
        return sum(before < 0 <= after for before, after in pairwise(slopes))


def shared(hops):
    total = sum(weight for _, weight, _ in hops)
    return [(link, weight / total, label) for link, weight, label in hops]


def streams(grant):
    """Each stream's senders as (NIC, rate, label), and receivers as (NIC, rate)."""
    for lane in grant.lanes:
        senders, receivers = defaultdict(list), defaultdict(list)
        for stream, *sender in rows(lane, "sender_stream", "sender_nic", "sender_bps", "sender_label"):
            senders[stream].append(sender)
        for stream, *receiver in rows(lane, "receiver_stream", "receiver_nic", "receiver_bps"):
            receivers[stream].append(receiver)
        for stream in senders:
            yield lane.match, senders[stream], receivers[stream]


def worst_loads(fabric, grant, down=frozenset(), max_latency_ns=None):
    """By link, the most that any traffic within the grant's meters can put on it."""
    walker, loads = Walker(fabric, grant, down), defaultdict(float)
    for _, senders, receivers in streams(grant):
        fractions = defaultdict(partial(np.zeros, (len(senders), len(receivers))))
        for (i, (source, _, label)), (j, (sink, _)) in product(enumerate(senders), enumerate(receivers)):
            first, last = 2 * int(fabric.nic_cable[source]), 2 * int(fabric.nic_cable[sink]) + 1
            for links, share in walker.paths(label, int(fabric.nic_leaf[source]), int(fabric.nic_leaf[sink])):
                assert fabric.direct or walker.turns_back(links) <= bool(down)
                if max_latency_ns is not None:
                    cables = [link >> 1 for link in (first, *links, last)]
                    switches = [fabric.nic_leaf[source], *map(walker.beyond, links)]
                    delay_ns = fabric.cable_latency_ns[cables].sum() + fabric.node_latency_ns[switches].sum()
                    assert delay_ns <= min(max_latency_ns, grant.latency_ns)
                for link in (first, *links, last):
                    fractions[link][i, j] += share
        rates = tuple(side[1] for side in senders), tuple(side[1] for side in receivers)
        for link, matrix in fractions.items():
            loads[link] += _most(matrix.round(14).tobytes(), *rates)
    return loads


@cache
def _most(packed, send_bps, receive_bps):
    fractions = np.frombuffer(packed).reshape(len(send_bps), len(receive_bps))
    sending, receiving = fractions.any(axis=1), fractions.any(axis=0)
    block = fractions[np.ix_(sending, receiving)]
    if block.min() == block.max():
        return block.max() * min(np.array(send_bps)[sending].sum(), np.array(receive_bps)[receiving].sum())
    m, n = fractions.shape
    limits = np.vstack((np.kron(np.eye(m), np.ones(n)), np.kron(np.ones(m), np.eye(n))))
    unit = max(send_bps)
    return -linprog(-fractions.ravel(), limits, np.array(send_bps + receive_bps) / unit).fun * unit


def failures(fabric, grant):
    """Every set of cables that one failure beyond the grant's own NICs and leaves takes down."""
    own = {int(fabric.nic_leaf[side[0]]) for _, a, b in streams(grant) for side in a + b}
    trunks = np.flatnonzero(fabric.kind[fabric.end_a] != HOST).tolist()
    yield from ({cable} for cable in trunks)
    for node in set(np.flatnonzero(fabric.kind != HOST).tolist()) - own:
        yield {cable for cable in trunks if node in (fabric.end_a[cable], fabric.end_b[cable])}


def needs(fabric, grant, max_latency_ns=None):
    """The worst loads, through any single failure if the grant is protected."""
    loads = worst_loads(fabric, grant, max_latency_ns=max_latency_ns)
    used = {link >> 1 for link in loads}
    for down in failures(fabric, grant) if grant.protection else ():
        if down & used:
            for link, bps in worst_loads(fabric, grant, down, max_latency_ns).items():
                loads[link] = max(loads[link], bps)
    return loads


def assert_never_oversold(fabric, held, now_us=0):
    """`held` is (grant, its needs) for everything that is booked."""
    for instant in {max(grant.window.start_us, now_us) for grant, _ in held}:
        live = [
            (grant, loads) for grant, loads in held if grant.window.start_us <= instant < grant.window.end_us
        ]
        total, owner, meaning = defaultdict(float), {}, {}
        for grant, loads in live:
            for link, bps in loads.items():
                total[link] += bps
            walker = Walker(fabric, grant)
            for match, senders, receivers in streams(grant):
                for (source, _, label), (sink, _) in product(senders, receivers):
                    claim = owner.setdefault((source, sink, match), (grant.number, senders))
                    assert claim == (grant.number, senders), "a packet belongs to two streams"
                    leaf = int(fabric.nic_leaf[sink])
                    for links, _ in walker.paths(label, int(fabric.nic_leaf[source]), leaf):
                        for switch in fabric.link_source[list(links)].tolist():
                            hops = sorted(walker.next_hops(label, switch, leaf))
                            assert meaning.setdefault((label, switch, leaf), hops) == hops
        # Once all the grants' routes are in one table, each must still find what it meant.
        for grant, _ in live:
            for key, hops in Walker(fabric, grant).routes.items():
                assert meaning.setdefault(key, sorted(hops)) == sorted(hops), "a label has two meanings"
        for link, bps in total.items():
            # Each booking is rounded down to a whole bit/s, and the linear program has its own tolerance.
            limit = fabric.bookable_bps[link >> 1] * (1 + 1e-9) + len(live)
            assert bps <= limit, f"{fabric.describe_link(link)} is oversold at {instant}"
