"""The real agent on two hosts that one cable joins, judged by the packets that arrive."""

import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from intents import State
from intents.model import BOOKED, Steering
from tests.support.access import secret_for
from tests.support.controller import Weft, eventually, fabric_of, intent
from tests.support.hosts import AGENT, namespace_host

pytestmark = pytest.mark.lab

# 400 Gbps is 8 Mbit/s, or 1,000 of these frames a second.
SCALE, PAYLOAD = 50_000, bytes(1000 - 42)
TOPOLOGY = """
hosts: [a, b, c]
switches: {"leaf[1-2]": {}, spine: {}}
links:
  - {a: a, b: leaf1, speed: 400Gbps, address: 10.1.0.2}
  - {a: c, b: leaf1, speed: 400Gbps, address: 10.1.0.3}
  - {a: b, b: leaf2, speed: 400Gbps, address: 10.2.0.2}
  - {a: "leaf[1-2]", b: spine, speed: 800Gbps}
agents: [a, b]
"""
A, B, C = "10.1.0.2", "10.2.0.2", "10.1.0.3"
# A name that would be syntax in a script for nft or tc.
NIC = 'e#"1;'


def on_port(port, bandwidth="40Gbps", **fields):
    return intent(f"{bandwidth} between a and b for 1h over udp port {port}", **fields)


class Pair:
    def __init__(self, stack, folder, topology=TOPOLOGY, scale=SCALE, **settings):
        self.stack = stack
        self.a, self.b = (stack.enter_context(namespace_host(folder / name)) for name in "ab")
        self.a.run("ip", "link", "add", NIC, "type", "veth", "peer", "name", "eth1", "netns", self.b.pid)
        # `a` also stands in for `c`, which has no agent.
        for host, device, addresses in ((self.a, NIC, (A, C, "fd00::a")), (self.b, "eth1", (B, "fd00::b"))):
            for address in addresses:
                flags = (f"{address}/64", "nodad") if ":" in address else (f"{address}/8",)
                host.run("ip", "address", "add", *flags, "dev", device)
            host.run("ip", "link", "set", device, "up")
        fabric = replace(fabric_of(topology), steering=Steering.DESTINATION, scale=scale)
        self.weft = stack.enter_context(Weft(folder / "home", fabric, **settings))
        self.secrets = {name: secret_for(self.weft, "agent", host=name) for name in "ab"}

    def start(self, names="ab", *options):
        return [
            self.stack.enter_context(getattr(self, name).agent(self.weft.home, self.secrets[name], *options))
            for name in names
        ]

    def settle(self):
        eventually(lambda: self.weft.client.fabric.status().agents_in_sync == 2, "the agents")

    def send(self, port, dscp=0, count=1, source=A, target=B):
        """The DSCP of each packet that arrives, in order."""
        family, level, option, ask = (
            (socket.AF_INET6, socket.IPPROTO_IPV6, socket.IPV6_TCLASS, socket.IPV6_RECVTCLASS)
            if ":" in target
            else (socket.AF_INET, socket.IPPROTO_IP, socket.IP_TOS, socket.IP_RECVTOS)
        )
        with self.a.socket(family=family) as sender, self.b.socket(family=family) as receiver:
            receiver.setsockopt(level, ask, 1)
            # SO_RCVBUFFORCE
            receiver.setsockopt(socket.SOL_SOCKET, 33, 1 << 25)
            receiver.bind((target, port))
            # Nothing else can show that a packet will never come.
            receiver.settimeout(0.5 if family == socket.AF_INET else 5)
            sender.bind((source, 0))
            # With an ECN bit, which must survive.
            sender.setsockopt(level, option, dscp << 2 | 2)
            started = time.monotonic()
            for number in range(count):
                with suppress(PermissionError):
                    sender.sendto(number.to_bytes(4) + PAYLOAD[4:], (target, port))
            numbers, marks = [], []
            with suppress(TimeoutError):
                while len(marks) < count:
                    data, ((*_, mark),), *_ = receiver.recvmsg(2000, 64)
                    numbers.append(int.from_bytes(data[:4]))
                    marks.append(mark[0])
            self.took_s = time.monotonic() - started
        assert numbers == sorted(numbers) and all(mark & 3 == 2 for mark in marks)
        return [mark >> 2 for mark in marks]

    def configuration(self):
        return self.a.run("nft", "--stateless", "list", "ruleset"), self.a.run("tc", "qdisc", "show")


@pytest.fixture
def make_pair(tmp_path):
    with ExitStack() as stack:
        yield lambda **options: Pair(stack, tmp_path, **options)


def test_it_marks_what_is_booked_clears_forgeries_and_leaves_no_trace(make_pair):
    pair = make_pair()
    pair.a.run(
        "nft", "add table ip site { chain out { type filter hook output priority 0; udp dport 9 drop; }; }"
    )
    before = pair.configuration()
    agent, _ = pair.start()
    pair.settle()
    assert [pair.send(7000, dscp) for dscp in (26, 34, 48, 10)] == [[0], [0], [0], [10]]
    assert pair.send(7000, 26, source="fd00::a", target="fd00::b") == [0]

    pair.weft.book(on_port(7000))
    assert (pair.send(7000), pair.send(7001, 26), pair.send(9)) == ([26], [34], [])
    # Its meter holds a second of the floor, which is 100 frames, and refills meanwhile. The rest is lent.
    marks = Counter(pair.send(7000, count=600))
    assert marks.total() == 600 and 95 <= marks[26] <= 105 + 100 * pair.took_s and marks[0] > 0
    assert pair.a.run("cat", pair.a.state / "rdma.env") == ""
    resident_kb = int(Path(f"/proc/{agent.pid}/status").read_text().split("VmRSS:")[1].split()[0])
    print(f"\nthe agent holds {resident_kb / 1024:.0f} MB")
    assert "numpy" not in Path(f"/proc/{agent.pid}/maps").read_text()

    pair.a.run("nft", "delete table inet weft")
    pair.a.run("tc", "qdisc", "del", "dev", NIC, "root")
    eventually(lambda: pair.send(7000) == [26] and "htb" in pair.configuration()[1], "the repair")

    assert "stop it first" in pair.a.run(*AGENT, "remove", "--state", pair.a.state, status=1)
    agent.terminate()
    assert agent.wait() == 0 and pair.send(7000) == [26]
    for _ in range(2):
        pair.a.run(*AGENT, "remove", "--state", pair.a.state)
    assert pair.configuration() == before


def test_a_limit_slows_a_sender_and_what_it_sent_is_reported(make_pair):
    pair = make_pair(counter_interval_s=0.05, clock=lambda: time.time_ns() // 1000)
    pair.start()
    pair.weft.book(on_port(7000, "200Gbps", limit=BOOKED))
    telemetry = pair.weft.client.telemetry
    eventually(lambda: telemetry.report("job").directions, "a first period")
    assert pair.send(7000, count=500) == [26] * 500
    assert pair.took_s > 0.95

    def cells(name=""):
        return {(cell.source, cell.destination): cell.bytes for cell in telemetry.matrix(name).cells}

    eventually(lambda: cells().get(("leaf1", "leaf2")) == 500 * 1000 * SCALE, "the fabric's matrix")
    # An intent's bytes are those of the time in which both leaves were being read.
    ((pair_of_leaves, sent),) = cells("job").items()
    assert pair_of_leaves == ("leaf1", "leaf2") and 0.5 <= sent / (500 * 1000 * SCALE) <= 1.001


def test_a_booking_outlives_the_controller_and_a_reboot_and_ends_with_nobody_running(make_pair):
    pair = make_pair()
    (agent, _), weft = pair.start(), pair.weft
    weft.book(intent("40 Gbps between a and b for 1h", isolate=True))
    assert (pair.send(7000), pair.send(7000, source=C)) == ([26], [])
    assert pair.a.run("cat", pair.a.state / "rdma.env") == "NCCL_IB_TC=106\nUCX_IB_TRAFFIC_CLASS=106\n"

    weft.__exit__()
    agent.kill()
    agent.wait()
    pair.a.run("nft", "delete table inet weft")
    assert pair.send(7000) == [0]
    (agent,) = pair.start("a")
    eventually(lambda: pair.send(7000) == [26], "the stored policy")

    # The controller's clock is years from the hosts'.
    weft.__enter__()
    weft.client.amend("job", end_us=weft.clock() + 3_000_000)
    pair.settle()
    agent.kill()
    weft.__exit__()
    assert pair.send(7000) == [26]
    eventually(lambda: pair.send(7000) == [0] and pair.send(7000, source=C) == [0], "the booking's end")
    weft.__enter__()


def test_another_s_qdisc_is_refused_by_name_and_kept(make_pair):
    pair = make_pair(topology=TOPOLOGY + "tenants: {red: {hosts: [a, b], fenced: true}}")
    pair.a.run("tc", "qdisc", "add", "dev", NIC, "root", "handle", "1:", "pfifo")
    (agent, _), client = pair.start(), pair.weft.client
    client.create(on_port(7000, limit=BOOKED), tenant="red")
    problem = eventually(
        lambda: (said := client.healing.health().agent_problems.get("a", "")).count("qdisc") and said
    )
    assert problem.startswith(f"{NIC} has a qdisc that someone else set up (pfifo 1:)")
    assert client.get("job", tenant="red").state is State.INSTALLING

    agent.kill()
    agent.wait()
    pair.start("a", "--no-queues")
    client.wait("job", tenant="red")
    assert "pfifo 1: " in pair.configuration()[1] and pair.send(7001, source=C) == []
    # With no queue, the limit drops.
    marks = pair.send(7000, count=600)
    assert set(marks) == {26} and 95 <= len(marks) <= 105 + 100 * pair.took_s


def test_the_kernel_takes_a_real_nic_s_rates(make_pair):
    pair = make_pair(scale=1)
    pair.start()
    pair.weft.book(on_port(7000, "380Gbps", limit=390 * 10**9))
    assert pair.send(7000, count=50) == [26] * 50
    assert "rate 380Gbit ceil 390Gbit" in pair.a.run("tc", "class", "show", "dev", NIC)
    pair.weft.client.cancel("job")
    eventually(lambda: "htb" not in pair.configuration()[1], "the default qdisc")
    assert pair.send(7000, 26) == [0]
