import random

from intents.client.fabric import Packet
from intents.client.twin import Flow
from intents.syntax.hostlist import expand
from tests.support.cli import run
from tests.support.pinning import QUICK, watch

GROUPS = "a08-p1-dgx-04-c[01-17]", "b05-p1-dgx-05-c[01-18]"
RATE_BPS = 1600 * 10**9


def pairing(luck, senders, receivers, flows_per_nic):
    """Every NIC sends and receives exactly its share, to and from as few others as it can."""
    senders, receivers = luck.sample(senders, len(senders)), luck.sample(receivers, len(receivers))
    left, index = len(senders), 0
    for sender in senders:
        owed = len(receivers)
        while owed:
            part = min(owed, left)
            count = -(-flows_per_nic * part // len(receivers))
            each_bps = RATE_BPS * part // (len(senders) * len(receivers) * count)
            for _ in range(count):
                yield Flow(Packet(sender, receivers[index], 17, luck.randrange(1024, 65536), 4791), each_bps)
            owed, left = owed - part, left - part
            if not left:
                left, index = len(senders), index + 1


def test_a_dgx_fabric_delivers_a_booking_under_flood(start_weft, public_data):
    weft = start_weft(public_data / "topology" / "dgx-ndr.out", **QUICK)
    fabric, luck = weft.fabric, random.Random(0)

    def nics(hosts):
        ports = ((host, fabric.link_port[fabric.links_from(weft.node(host))]) for host in hosts)
        return [f"{host}:{port}" for host, listed in ports for port in listed]

    a, b = (nics(expand(group)) for group in GROUPS)
    outsiders = sorted(set(nics(fabric.names[host] for host in fabric.hosts)) - {*a, *b})
    flood = [
        Flow(Packet(nic, luck.choice(a + b), 6, port, 5201, dscp=26), 50 * 10**9, ignores_loss=True)
        for nic in outsiders
        for port in range(8)
    ]

    def delivered(flows_per_nic, after_s=0):
        there, back = (list(pairing(luck, *ends, flows_per_nic)) for ends in ((a, b), (b, a)))
        rates = weft.client.twin.offer(there + back + flood)
        if after_s:
            watch(weft, after_s)
            rates = weft.client.twin.offer(there + back + flood)
        return sum(rates[: len(there)]) / RATE_BPS, sum(rates[len(there) : len(there + back)]) / RATE_BPS

    assert run("status", "--wait", home=weft.home).status == 0
    assert max(delivered(1)) < 0.5
    for demand, pairings in (("", 3), ("pinned", 5)):
        sentence = f"1.6 Tbps between {GROUPS[0]} and {GROUPS[1]} for 2h {demand}"
        (decision,) = run("intent", "submit", "--wait", "--json", sentence, home=weft.home).json["decisions"]
        assert decision["state"] == "ACTIVE"
        assert decision["assurance"] == ("PINNED" if demand else "ADAPTIVE")
        # An adaptive booking has five seconds to pin each new pairing.
        least, after_s = (0.999999, 0) if demand else (0.95, 5)
        shares = [share for _ in range(pairings) for share in delivered(decision["flows_per_nic"], after_s)]
        print(decision["assurance"], decision["flows_per_nic"], shares)
        assert min(shares) >= least
        weft.client.twin.offer([])
        assert run("intent", "cancel", decision["name"], home=weft.home).status == 0
