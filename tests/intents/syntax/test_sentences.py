import pytest

from intents import InputError, parse_sentence
from intents.syntax.writing import to_document

HOSE = {"between": ["A", "B"], "bandwidth": "1.6 Tbps", "duration": "2h"}
RING = {"collective": "ring", "hosts": "gpu[01-16]", "bandwidth": "100 Gbps", "duration": "30m"}
TEN, NOON = "2031-03-01T10:00:00Z", "2031-03-01T12:00:00Z"


@pytest.mark.parametrize(
    ("sentence", "document"),
    [
        ("1.6 Tbps between group A and B for 2h", HOSE),
        ("Book 1,6 Tbps for 2 hours, Between groups A and group B.", HOSE),
        ("between A and B at 200 GB/s for 1 hour and 60 minutes", HOSE),
        ("1.6T between “A” & 'B' for 02:00:00", HOSE),
        ('1.6T between on and "x for y" for 2h', HOSE | {"between": ["on", "x for y"]}),
        ("1.6T between a and to for 2h", HOSE | {"between": ["a", "to"]}),
        ("1.6T between n[1, 2], m1 and 集群 for 2h", HOSE | {"between": ["n[1, 2], m1", "集群"]}),
        (
            "1.6T between rack in (a, for) and x=1,y!=2 for 2h",
            HOSE | {"between": ["rack in (a, for)", "x=1,y!=2"]},
        ),
        ("ring 100Gbps on gpu[01-16] for 30m", RING),
        ("a 100 Gbps ring all-reduce over hosts gpu[01-16] for 30 min", RING),
        ("all to all 100G on gpu[01-16] for 30m", RING | {"collective": "all-to-all"}),
        ("AllToAll at 100G across gpu[01-16] for 30m", RING | {"collective": "all-to-all"}),
        (
            f"1 Gbps from A to B from {TEN} to {NOON}",
            {"from": "A", "to": "B", "bandwidth": "1 Gbps", "start": TEN, "end": NOON},
        ),
        (f"1.6T between A and B for 2h starting at {TEN}", HOSE | {"start": TEN}),
        ("1.6T between A and B for 2h starting now", HOSE),
        ("1.6T between A and B with DSCP 0 for 2h", HOSE | {"match": {"dscp": 0}}),
        (
            "1.6T between A and B for 2h over roce dscp 24",
            HOSE | {"match": {"protocol": "udp", "destination_ports": "4791", "dscp": 24}},
        ),
        ("1.6T between A and group dscp for 2h", HOSE | {"between": ["A", "dscp"]}),
        (
            "1.6T between A and B for 2h over tcp port 5201 named train-1",
            HOSE | {"name": "train-1", "match": {"protocol": "tcp", "destination_ports": "5201"}},
        ),
        (
            "1.6T between A and B for 2h, at least 1T, protected and isolated, with priority 5, preempting, "
            "max latency 5us, pinned, with dedicated circuits, held for 5m, leased for 30s, notice 2m, "
            "sampling 1 in 100",
            HOSE
            | {"min_bandwidth": "1 Tbps", "protect": True, "isolate": True, "priority": 5, "preempt": True}
            | {"max_latency": "5us", "assurance": "pinned", "circuits": "dedicated", "hold": "5m"}
            | {"lease": "30s", "preemption_notice": "2m", "sample_every": 100},
        ),
    ],
)
def test_reads(sentence, document):
    assert to_document(parse_sentence(sentence)) == document


@pytest.mark.parametrize(
    ("sentence", "message"),
    [
        ("1600 between A and B for 2h", "bandwidth: '1600' has no unit"),
        ("1,600 Gbps between A and B for 2h", "bandwidth: .* ambiguous"),
        ("1T between A and B for 10:30", "duration: .* ambiguous"),
        ("1T between A and B for 2h at 10:30", "start: .* not a date"),
        ("1T between A and B for 2h over quic", "'quic' is not understood"),
        ("1T between A and B for 2h dscp 106", "match.dscp: .* traffic class 106 is DSCP 26"),
        ("1T between A and B for 2h dscp -1", "match.dscp: .* from 0 to 63"),
        ("1T between A and B", "say how long"),
        ("1T between A and B for 0s", "empty"),
        ("1T between A and B for 2h for 3h", "given twice"),
        ("1T between A and B for 2h until cancelled", "only one"),
        ("1T betwen A and B for 2h", "did you mean 'between'"),
        ("1T between A and B for 2h protcted", "did you mean 'protected'"),
        ("1T between A and B fro 2h", "did you mean"),
        ("1T between A and B for 2h not protected", "duration"),
        ("1T between A and B and C for 2h", "two groups"),
        ("1T from A for 2h", "say who talks"),
        ("ring 1T for 2h", "name the hosts"),
        ("rign 1T on A for 2h", "did you mean 'ring'"),
        ("between A and B for 2h", "no rate"),
    ],
)
def test_refuses(sentence, message):
    with pytest.raises(InputError, match=message):
        parse_sentence(sentence)


def test_a_scheduler_supplies_the_hosts_and_the_end():
    intent = parse_sentence("ring 100Gbps", hosts="n[1-4]", open_ended=True)
    assert (intent.demands[0].hosts, intent.until_cancelled) == ("n[1-4]", True)
    assert not parse_sentence("ring 1G for 1h", hosts="n[1-4]", open_ended=True).until_cancelled
