"""Shadow, against real FRR, node_exporter, lldpd and Prometheus."""

import json
import os
import signal
import time

import pytest

from benchmarks.bgp_failure import kernel_routes
from intents import State
from intents.answers import Enforcer
from intents.client import Client
from mininet_labs.lab import Lab
from mininet_labs.requirements import MONITORING, examine
from mininet_labs.system import wait_until
from tests.support.controller import intent
from tests.support.lab import running_lab

pytestmark = pytest.mark.lab

SITE = """
hosts: h[1-4]
switches: leaf[1-2],spine[1-2]
links:
  - {a: 'h[1-2]', b: leaf1, speed: 100G}
  - {a: 'h[3-4]', b: leaf2, speed: 100G}
  - {a: 'leaf[1-2]', b: 'spine[1-2]', speed: 100G}
"""
ROUTERS = ("leaf1", "leaf2", "spine1", "spine2")
PAYLOAD_BYTES, FRAME_BYTES = 1472, 1514


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for finding in examine():
        if finding.name == MONITORING and not finding.present:
            pytest.skip(f"this lab needs {finding.name}: {finding.remedy}")
    home = tmp_path_factory.mktemp("shadow")
    (home / "site.yaml").write_text(SITE)
    with running_lab(home, home / "site.yaml", "frr", "--no-controller") as user:
        user.lab = Lab(home)
        user.untouched = tables(user)
        user.lab.start_controller(shadow=True)
        with Client(home=home) as user.client:
            wait_until(lambda: is_sound(user), "all to be seen, and sound")
            yield user


def tables(user):
    """By router: its routes, rules and queues, and BGP's count of the changes to its table."""
    script = "ip route; ip rule; tc qdisc; vtysh -c 'show bgp ipv4 unicast' -c 'show running-config'"
    found = {}
    for router in ROUTERS:
        with user.lab.start(router, "sh", "-c", script) as process:
            found[router] = process.stdout.read()
        assert "BGP table version is" in found[router]
    return found


def is_sound(user):
    health = user.client.healing.health()
    return not (health.faults or health.miswiring or health.blind_spots)


def test_loads_are_those_of_iperf3_and_the_routers_tables_never_change(lab):
    asked = intent("20 Gbps between h1 and h3 for 1h", "job")
    decision = lab.client.create(asked)
    assert decision.enforced_by is Enforcer.NOBODY and "Nothing is enforced" in decision.caveats[0]
    lab.client.wait("job")
    rate = f"-b{30e9 / lab.scale / 8:.0f}"
    with lab.lab.start("h3", "iperf3", "-s", "-1", "--forceflush") as server:
        while "listening" not in server.stdout.readline():
            assert server.poll() is None
        words = ("-c", "h3", "-u", "-P8", rate, f"-l{PAYLOAD_BYTES}", "-t12", "--json")
        with lab.lab.start("h1", "iperf3", *words) as sender:
            # The measurement is of a span, which must lie within the flow and after the scrapes' lag.
            time.sleep(11)
            load = lab.client.telemetry.load(last_us=6_000_000)
            report = lab.client.telemetry.report("job", last_us=6_000_000)
            sent_bps = json.load(sender.stdout)["end"]["sum"]["bits_per_second"] * lab.scale

    def carried(source, target):
        return sum(each.bps for each in load.links if source in each.source and target in each.target)

    loads = [carried("leaf1", "spine"), carried("spine", "leaf2"), carried("leaf2", "h3")]
    print(f"iperf3 {sent_bps:.4g}; links", *(f"{each / sent_bps:.4f}" for each in loads))
    assert loads == pytest.approx([sent_bps] * 3, rel=0.05)
    assert loads == pytest.approx([sent_bps * FRAME_BYTES / PAYLOAD_BYTES] * 3, rel=0.05)
    assert carried("leaf2", "h4") + carried("spine", "leaf1") < 0.01 * sent_bps
    assert load.intents[0].delivered_bps == pytest.approx(loads[2], rel=0.01)
    assert report.enforced_by == "nobody" and report.summary.startswith("Its NICs sent")

    assert tables(lab) == lab.untouched
    assert lab.client.healing.what_if(fail=["spine1"]).deliveries
    lab.client.cancel("job")
    assert tables(lab) == lab.untouched


def test_a_cut_link_is_named(lab):
    (cable,) = lab.lab.set_link("leaf1", "spine2", False)
    began = time.monotonic()
    wait_until(lambda: lab.client.healing.health().faults, "the cut to be seen")
    print(f"cut named after {time.monotonic() - began:.1f} s")
    assert [(each.reason, each.links) for each in lab.client.healing.health().faults] == [
        ("PORT_DOWN", (cable.replace("->", "--"),))
    ]
    lab.lab.set_link("leaf1", "spine2", True)
    wait_until(lambda: is_sound(lab), "the link to return")


def test_a_swapped_cable_is_named(lab):
    lab.weft("lab", "swap", "leaf2:spine1", "leaf2:spine2")
    began = time.monotonic()
    wait_until(lambda: len(lab.client.healing.health().miswiring) == 4, "the swap to be seen from both ends")
    print(f"swap named after {time.monotonic() - began:.1f} s")
    shown = lab.weft("health").stdout
    assert "leaf2:3 is cabled to spine2:2, not to spine1:2" in shown
    assert "leaf2:4 is cabled to spine1:2, not to spine2:2" in shown
    lab.lab.swap_cables("leaf2:spine1", "leaf2:spine2")
    wait_until(lambda: is_sound(lab), "the cabling to be right again")


def test_steering_reads_the_same_counters_and_shadow_leaves_its_pins_alone(lab):
    def restart(shadow):
        lab.lab.stop_controller()
        lab.lab.start_controller(shadow)
        wait_until(lambda: lab.client.get("moving").state is State.ACTIVE, "the booking to be planned again")

    def pins():
        return kernel_routes(lab.lab, "leaf1").keys() - own

    own = kernel_routes(lab.lab, "leaf1").keys()
    assert lab.client.create(intent("80 Gbps from h1 to h3 for 1h", "moving")).admitted
    restart(shadow=False)
    assert lab.client.get("moving").enforced_by is Enforcer.DEVICES and (pinned := pins())
    with lab.lab.start("h1", "ping", "-q", "-i0.01", "-s1400", "-w60", "h3"):
        wait_until(
            lambda: any(each.delivered_bps > 10**9 for each in lab.client.telemetry.load().intents), "a rate"
        )
        assert any(each.target == "h3" and each.bps > 10**9 for each in lab.client.telemetry.load().links)
    restart(shadow=True)
    lab.client.cancel("moving")
    assert pins() == pinned


def test_what_stops_being_scraped_is_called_stale(lab):
    def unknown():
        return " ".join(lab.client.fabric.status().blind_spots)

    os.kill(lab.pid("spine1 node_exporter"), signal.SIGKILL)
    wait_until(lambda: "stale for spine1:" in unknown(), "the stopped target to be named")
    assert "spine1" in lab.client.telemetry.load().unread
    os.kill(lab.pid("prometheus"), signal.SIGKILL)
    wait_until(lambda: "All link state and counters are stale" in unknown(), "Prometheus to be missed")
    assert not lab.client.healing.health().faults
    assert lab.client.create(intent("20 Gbps between h1 and h3 for 1h", "later")).admitted
