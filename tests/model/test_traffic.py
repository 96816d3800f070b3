from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from controller.model.resolve import make_request, resolve_group
from controller.model.time import FOREVER_US
from controller.model.traffic import AllToAll, expand, hosts_of
from controller.topology.reading import fabric_from_document
from intents import InputError, parse_sentence, parse_time_us
from intents.syntax.reading import parse_intents

NOON = parse_time_us("2031-03-01T12:00Z")
HOUR = 3600 * 10**6


def build(hosts=8, nics=2):
    half = hosts // 2
    return fabric_from_document(
        {
            "hosts": {
                f"g[0-{half - 1}]": {"labels": {"rack": "r1"}},
                f"g[{half}-{hosts - 1}]": {"labels": {"rack": "r2", "hot": "yes"}},
                "solo01": {},
            },
            "switches": {f"leaf[1-{nics}]": {}, "spine": {}},
            "links": [
                {"a": f"g[0-{hosts - 1}]", "b": f"leaf[1-{nics}]", "speed": "400G"},
                {"a": "solo01", "b": "leaf1", "speed": "400G"},
                {"a": f"leaf[1-{nics}]", "b": "spine", "speed": "400G"},
            ],
            "groups": {"A": "g[0-1]", "B": "g[2-3]"},
        }
    )


@pytest.fixture(scope="module")
def fabric():
    return build()


def traffic(fabric, text):
    return expand(fabric, parse_intents(f"{{duration: 1h, {text}}}")[0].intent)


def name(fabric, nic):
    return f"{fabric.names[fabric.nic_host[nic]]}.{fabric.port_a[fabric.nic_cable[nic]]}"


def rates(fabric, text):
    """The rate from each NIC to each other."""
    total = Counter()
    for piece in traffic(fabric, text):
        if isinstance(piece, AllToAll):
            rows = [
                (nic, peer, bps / (piece.domain != domain).sum())
                for nic, bps, domain in zip(piece.nics, piece.bps, piece.domain, strict=True)
                for peer in piece.nics[piece.domain != domain]
            ]
        else:
            rows = zip(piece.source, piece.destination, piece.bps, strict=True)
        for source, destination, bps in rows:
            total[f"{name(fabric, source)}>{name(fabric, destination)}"] += bps
    return dict(total)


def on_rails(edges, bps, rails=(1, 2)):
    return {f"g{a}.{rail}>g{b}.{rail}": bps for a, b in edges.split() for rail in rails}


@pytest.mark.parametrize(
    ("expression", "hosts"),
    [
        ("A", "g0 g1"),
        ("g[3,1],A", "g3 g1 g0"),
        ("B", "g7"),
        ("both", "g0 g1 g7"),
        ("g5", "g5 g6"),
        ("rack=r1", "g0 g1 g2 g3"),
        ("rack in (r1, r2), !hot", "g0 g1 g2 g3"),
        ("rack!=r1, hot", "g4 g5 g6 g7"),
        ("rack notin (r1,r2)", "solo01"),
    ],
)
def test_groups(fabric, expression, hosts):
    found = resolve_group(fabric, expression, {"B": "g7", "both": "A,B", "g5": "g[5-6]"})
    assert [fabric.names[host] for host in found] == hosts.split()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("solo1", "did you mean 'solo01'"),
        ("a", "did you mean 'A'"),
        ("g[6-8]", "no host or group is named 'g8'"),
        ("leaf1", "is a switch"),
        ("rak=r1", "did you mean 'rack=r1'"),
        ("rack=r1=2", "not a label requirement"),
        ("x", "contains itself: x -> y -> x"),
    ],
)
def test_bad_groups(fabric, expression, message):
    with pytest.raises(InputError, match=message):
        resolve_group(fabric, expression, {"x": "y", "y": "x"})


@pytest.mark.parametrize(
    ("when", "window"),
    [
        ("for 1h", (NOON, NOON + HOUR)),
        ("until cancelled", (NOON, FOREVER_US)),
        ("at 2031-03-01T13:00Z until 2031-03-01T15:00Z", (NOON + HOUR, NOON + 3 * HOUR)),
        ("at 2031-03-01T11:59Z for 61m", (NOON, NOON + HOUR)),
    ],
)
def test_windows(when, window):
    assert make_request(1, parse_sentence(f"1G between A and B {when}"), NOON).window == window


@pytest.mark.parametrize(
    "when", ["until 2031-03-01T12:00Z", "at 2031-03-01T11:00Z for 1h", "at 2031-03-01T11:00Z for 2h"]
)
def test_past_windows(when):
    with pytest.raises(InputError, match="in the past"):
        make_request(1, parse_sentence(f"1G between A and B {when}"), NOON)


def hoses(fabric, text):
    return [
        (
            [name(fabric, nic) for nic in piece.senders],
            [name(fabric, nic) for nic in piece.receivers],
            piece.bps,
        )
        for piece in traffic(fabric, text)
    ]


def test_hoses(fabric):
    a, b, c = ["g0.1", "g0.2"], ["g1.1", "g1.2"], ["solo01.1"]
    assert hoses(fabric, "between: [g0, g1], bandwidth: 9bps") == [(a, b, 9), (b, a, 9)]
    assert hoses(fabric, "from: g1, to: g0, bandwidth: 9bps") == [(b, a, 9)]
    pools = "inference: {prefill: g0, decode: g1, tools: solo01, tools_bandwidth: 2bps}, bandwidth: 9bps"
    assert hoses(fabric, pools) == [(a, b, 9), (b, c, 2), (c, b, 2)]


def test_a_removed_nic_carries_nothing(fabric):
    present = fabric.cable_present.copy()
    present[fabric.nic_cable[fabric.nics_of(fabric.node_by_name["g1"])[0]]] = False
    text = 'collective: ring, hosts: "g[0-2]", bandwidth: 6bps'
    expected = on_rails("02 20", 6, [1]) | on_rails("01 12 20", 6, [2])
    assert rates(replace(fabric, cable_present=present), text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('collective: ring, hosts: "g[2,0,1]"', on_rails("20 01 12", 12)),
        ('collective: broadcast, hosts: "g[0-2]"', on_rails("01 12", 12)),
        ('collective: pipeline, hosts: "g[0-2]"', on_rails("01 10 12 21", 6)),
        ('collective: pipeline, hosts: "g[0-1]"', on_rails("01 10", 12)),
        ('collective: tree, hosts: "g[0-3]"', on_rails("02 20 23 32 31 13 10 01", 3) | on_rails("12 21", 6)),
        ('collective: all-to-all, hosts: "g[0-2]"', on_rails("01 02 10 12 20 21", 6)),
        (
            'collective: all-to-all, hosts: "g[2-5]", scale_up_domain: rack',
            on_rails("24 25 34 35 42 43 52 53", 4),
        ),
        ('collective: ring, hosts: "g[0-7]", scale_up_domain: 8', on_rails("34 70", 12)),
        ("collective: ring, hosts: rack=r1, scale_up_domain: rack", {}),
        (
            "pairs: [[A, B], [g0, g2], [g0, solo01]]",
            on_rails("02", 24) | on_rails("13", 12) | {"g0.1>solo01.1": 12},
        ),
    ],
)
def test_patterns(fabric, text, expected):
    assert rates(fabric, f"{text}, bandwidth: 12bps") == expected


@pytest.mark.parametrize("hosts", range(2, 9))
def test_a_tree_reaches_everyone_and_its_busiest_nic_sends_the_rate(fabric, hosts):
    (pairs,) = traffic(fabric, f'collective: tree, hosts: "g[0-{hosts - 1}]", bandwidth: 120bps')
    assert np.bincount(pairs.source, pairs.bps).max() == 120
    reached = pairs.source[:1]
    for _ in range(hosts):
        reached = np.union1d(reached, pairs.destination[np.isin(pairs.source, reached)])
    assert len(reached) == hosts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("parallelism: {tensor: {degree: 2, bandwidth: 1T}, data: 4}", {}),
        (
            "parallelism: {tensor: 2, pipeline: {degree: 2, bandwidth: 5bps}, data: {bandwidth: 12bps}}",
            on_rails("01 10 23 32", 5) | on_rails("02 20 13 31", 12),
        ),
        (
            "parallelism: {tensor: 2, pipeline: {degree: 2, bandwidth: 5bps}, data: 2}, "
            "order: [tensor, data, pipeline]",
            on_rails("02 20 13 31", 5),
        ),
        ("parallelism: {data: {bytes: 3B, deadline: 2s}}", on_rails("01 12 23 30", 12)),
        ("parallelism: {data: {bandwidth: 12bps}}, gpus_per_host: 1", on_rails("01 12 23 30", 6)),
        ("parallelism: {data: {bandwidth: 12bps}}, gpus_per_host: 4", on_rails("01 12 23 30", 24)),
        ("parallelism: {data: {bandwidth: 12bps}}, scale_up_domain: 4", on_rails("12 30", 12)),
        ("parallelism: {data: 8, expert: {degree: 4, bandwidth: 12bps}}", on_rails("01 10 23 32", 8)),
        (
            "parallelism: {data: 16, expert: {degree: 8, bandwidth: 14bps}}, gpus_per_host: 4",
            on_rails("01 10 23 32", 16),
        ),
    ],
)
def test_jobs(fabric, text, expected):
    assert rates(fabric, f"hosts: rack=r1, {text}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'between: [A, "g[1-2]"], bandwidth: 1G',
            "between: the groups must not share a host, but g1 is in both",
        ),
        (
            "demands: [{from: A, to: B, bandwidth: 1G}, {from: A, to: g9, bandwidth: 1G}]",
            r"demands\[1\].to: no host",
        ),
        ('collective: ring, hosts: "A,g0", bandwidth: 1G', "g0 is named twice"),
        ("collective: ring, hosts: g0, bandwidth: 1G", "at least two"),
        ("collective: ring, hosts: A, bandwidth: 1G, scale_up_domain: 3", "whole number of hosts"),
        ("collective: ring, hosts: A, bandwidth: 1G, scale_up_domain: rakc", "did you mean 'rack'"),
        ("pairs: [[A, g2]], bandwidth: 1G", "as many hosts"),
        ("pairs: [[g2, g2]], bandwidth: 1G", "paired with itself"),
        ("pairs: [[g1, g2], [g1, g2]], bandwidth: 100P", "adds up to more"),
        ("hosts: A, parallelism: {data: {degree: 2, bandwidth: 1G}}", "makes 2 GPUs, but the hosts have 4"),
        ("hosts: A, parallelism: {data: {bandwidth: 1G}, expert: 3}", "3 does not divide"),
        ('hosts: "A,solo01", parallelism: {data: {bandwidth: 1G}}', "gpus_per_host: is needed"),
    ],
)
def test_bad_traffic(fabric, text, message):
    with pytest.raises(InputError, match=message):
        traffic(fabric, text)


def test_hosts_of(fabric):
    hosts = hosts_of(fabric, parse_sentence("1G from g3 to A for 1h"))
    assert [fabric.names[host] for host in hosts] == ["g0", "g1", "g3"]


def test_a_job_of_16384_gpus_stays_on_its_rails():
    fabric = build(2048, 8)
    dimensions = "tensor: 8, pipeline: {degree: 16, bandwidth: 2G}, data: {bandwidth: 9G}"
    dimensions += ", expert: {degree: 8, bandwidth: 7G}"
    pairs, *exchanges = traffic(fabric, f'hosts: "g[0-2047]", parallelism: {{{dimensions}}}')
    assert len(pairs.source) == 16384 + 2 * 15 * 1024
    assert (fabric.nic_leaf[pairs.source] == fabric.nic_leaf[pairs.destination]).all()
    assert len(exchanges) == 2048
    assert all(len(set(fabric.nic_leaf[exchange.nics])) == 1 for exchange in exchanges)
