from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from controller.model.addresses import Prefix
from controller.model.classifiers import lane_classifiers, match_blocks
from controller.model.grant import Lane
from controller.model.hashing import flow_hash, mix
from controller.model.prefix_aggregation import merge_prefixes
from controller.topology import generate
from intents.model import Match, PortRange

FABRIC = generate.leaf_spine(7, 1, 40)
NICS = range(len(FABRIC.nic_cable))
PORTS = st.integers(0, 65535)


@given(PORTS, PORTS)
def test_port_blocks_are_aligned_and_tile_the_range(one, other):
    first, last = sorted((one, other))
    for _, _, block in match_blocks(Match(6, None, PortRange(first, last))):
        low, high = block or (0, 65535)
        size = high - low + 1
        assert low == first and size.bit_count() == 1 and low % size == 0
        first = high + 1
    assert first == last + 1


@given(st.sets(st.integers(0, 31)))
def test_merged_prefixes_hold_exactly_the_same_addresses(addresses):
    merged = merge_prefixes(Prefix(address, 32) for address in addresses)
    assert [a for p in merged for a in range(p.address, p.address + p.size)] == sorted(addresses)
    assert merge_prefixes(merged) == merged


@given(st.sets(st.sampled_from(NICS), min_size=1), st.sampled_from(NICS), st.sampled_from(NICS))
def test_classifiers_take_each_booked_pair_once_and_nothing_else(senders, one, other):
    senders, receivers = np.array(sorted(senders)), np.arange(min(one, other), max(one, other) + 1)
    lane = Lane(
        demand=0,
        match=Match(),
        **dict.fromkeys(("sender_stream", "sender_bps", "sender_label"), senders * 0),
        **dict.fromkeys(("receiver_stream", "receiver_bps"), receivers * 0),
        sender_nic=senders,
        receiver_nic=receivers,
    )
    their_leaves = {FABRIC.leaf_prefix[leaf].address for leaf in FABRIC.nic_leaf[receivers].tolist()}
    length = next(iter(FABRIC.leaf_prefix.values())).length
    taken = Counter()
    for leaf, rules in lane_classifiers(FABRIC, lane, 1).items():
        for ports, prefix, _, _ in rules:
            assert len({port // 32 for port in ports}) == 1
            for address in range(prefix.address, prefix.address + prefix.size, 1 << 32 - length):
                assert Prefix.holding(address, length).address in their_leaves
            reached = np.flatnonzero(FABRIC.nic_address & prefix.mask == prefix.address).tolist()
            taken.update((leaf, port, nic) for port in ports for nic in reached)
    places = zip(FABRIC.nic_leaf[senders].tolist(), FABRIC.nic_leaf_port[senders].tolist(), strict=True)
    assert taken == Counter((*place, nic) for place in places for nic in receivers.tolist())


def test_two_switches_hash_evenly_and_independently():
    ports = np.arange(32768, 65536)
    fields = [ports * 0 + value for value in (0x0A000101, 0x0A000201, 6)] + [ports, ports * 0 + 80, ports * 0]
    one, other = (flow_hash(ports * 0 + mix(node, (0, 0, 0)), *fields) for node in (1, 2))
    cells = np.bincount(one % 8 * 8 + other % 8, minlength=64)
    assert abs(cells / cells.mean() - 1).max() < 0.2
    assert one[7] == flow_hash(mix(1, (0, 0, 0)), *(int(field[7]) for field in fields))
