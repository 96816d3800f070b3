"""Weft steers real FRR routers. What they hold is read from their kernels, never from the controller."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from benchmarks.bgp_failure import (
    JOB,
    THREE_TIERS,
    TWO_TIERS,
    book,
    cancel_all,
    cut,
    cuts_with_controller,
    cuts_without_controller,
    kernel_routes,
    output,
    pinned_path,
    routers,
    tables,
    watching,
)
from intents import Client, State, parse_sentence
from intents.client.errors import ApiError
from intents.client.fabric import Packet
from mininet_labs import control
from mininet_labs.lab import Lab
from mininet_labs.routers import REMOTE_SHELL
from mininet_labs.site_plan import CONTROLLER, CONTROLLER_UNGUARDED
from mininet_labs.system import LabError, wait_until
from tests.support.lab import WEFT, LabUser, running_lab

pytestmark = pytest.mark.lab

LONGEST_GAP_MS = 2000
PARALLEL = TWO_TIERS.replace('b: "spine[1-2]", speed: 1.6Tbps', 'b: "spine[1-2]", speed: 1.6Tbps, count: 2')
TOPOLOGIES = {"two tiers": TWO_TIERS, "three tiers": THREE_TIERS, "parallel links": PARALLEL}
BOTH_SHAPES = ["two tiers", pytest.param("three tiers", marks=pytest.mark.long)]


def vtysh(lab, router, *commands):
    return output(
        lab, router, "vtysh", "-H", "/dev/null", *(word for each in commands for word in ("-c", each))
    )


def configurations(lab):
    return {router: vtysh(lab, router, "show running-config") for router in routers(lab)}


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    """With its tables and configurations from before it met a controller."""
    (topology := tmp_path_factory.mktemp("topology") / "fabric.yaml").write_text(TOPOLOGIES[request.param])
    with running_lab(tmp_path_factory.mktemp("home"), topology, "frr", "--no-controller") as user:
        lab = Lab(user.home)
        lab.own_tables, lab.own_configurations = tables(lab), configurations(lab)
        lab.start_controller()
        yield lab


@pytest.fixture
def lab(site):
    yield site
    site.start_controller()
    cancel_all(site)
    wait_for_own_tables(site)


def shaped(*shapes):
    return pytest.mark.parametrize("site", shapes, indirect=True)


def wait_for_own_tables(lab):
    with suppress(LabError):
        wait_until(lambda: tables(lab) == lab.own_tables, "every table to be as it was", 20)
    assert tables(lab) == lab.own_tables


def added_routes(lab):
    return {
        router: added
        for router, table in tables(lab).items()
        if (added := {prefix: hops for prefix, hops in table.items() if prefix not in lab.own_tables[router]})
    }


def assert_unharmed(found, routers_on_path):
    assert found.gap_ms <= LONGEST_GAP_MS and not found.expired_packets, found
    assert found.most_routers == routers_on_path, found


@contextmanager
def beside_the_controller(lab, *command, addresses):
    """Runs a command where the lab's controller runs."""
    enter = ["nsenter", f"--target={control.first_process(lab.folder)}", "--net", "--mount", "--pid"]
    settings = {
        "WEFT_HOME": str(lab.home),
        "WEFT_SSH": f"sh {lab.folder / REMOTE_SHELL}",
        "WEFT_BGP_ADDRESSES": ",".join(map(str, addresses)),
    }
    words = [*enter, f"--wd={lab.folder}", "setpriv", "--pdeathsig=KILL", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=os.environ | settings, **pipes) as process:
        try:
            yield process
        finally:
            send(process, signal.SIGKILL)
            # It stops when its command does.
            process.send_signal(signal.SIGCONT)


def send(nsenter, number):
    for child in Path(f"/proc/{nsenter.pid}/task/{nsenter.pid}/children").read_text().split():
        with suppress(ProcessLookupError):
            os.kill(int(child), number)


@shaped("two tiers")
def test_a_pin_is_on_its_leaf_alone_when_active_and_a_cancel_leaves_no_trace(lab):
    assert tables(lab) == lab.own_tables and not pinned_path(lab)
    book(lab)
    assert len(pinned_path(lab)) == 3
    assert {router: list(added) for router, added in added_routes(lab).items()} == {"leaf1": ["10.0.3.1"]}
    for spine in ("spine1", "spine2"):
        assert "10.0.3.1/32" not in json.loads(vtysh(lab, spine, "show bgp ipv4 unicast json"))["routes"]
    with Client(home=lab.home) as weft:
        assert not weft.healing.health().faults and not weft.fabric.status().problems
        traced = weft.fabric.trace(Packet("gpu1", "gpu3"))
        assert traced.delivered and [hop.switch for hop in traced.hops] == pinned_path(lab)
    cancel_all(lab)
    assert tables(lab) == lab.own_tables
    assert configurations(lab) == lab.own_configurations


@shaped(*BOTH_SHAPES)
def test_traffic_resumes_and_the_booking_is_pinned_again_whichever_link_is_cut(lab):
    length = 5 if "core1" in routers(lab) else 3
    links = []
    for link, found in cuts_with_controller(lab):
        links.append(link)
        assert_unharmed(found, length)
        with Client(home=lab.home) as weft:
            wait_until(lambda: weft.get("job").grant_version > 1, "the repair", 20)
            weft.wait("job")
            assert [fault.reason for fault in weft.healing.health().faults] == ["PORT_DOWN"]
        assert len(path := pinned_path(lab)) == length and not set(link) <= set(path)
    assert len(links) == length - 1
    with Client(home=lab.home) as weft:
        # Nothing counts here, which is not the same as a job that sends nothing.
        assert weft.telemetry.report("job").verdict == "NO_DATA"


@shaped(*BOTH_SHAPES)
def test_traffic_resumes_whichever_link_is_cut_after_the_controller_is_killed(lab):
    length = 5 if "core1" in routers(lab) else 3
    results = [found for _, found in cuts_without_controller(lab)]
    assert len(results) == length - 1
    for found in results:
        assert_unharmed(found, length)


@shaped("two tiers")
def test_a_restart_changes_no_route(lab):
    book(lab)
    with lab.start("leaf1", "ip", "-oneline", "monitor", "route") as monitor:
        for kill in (True, False):
            lab.stop_controller(kill=kill)
            wait_until(lambda: '"stale":true' in vtysh(lab, "leaf1", "show bgp ipv4 json"), "a stale pin", 10)
            lab.start_controller()
            assert '"stale"' not in vtysh(lab, "leaf1", "show bgp ipv4 json")
        output(lab, "leaf1", "sh", "-c", "ip route add blackhole 192.0.2.0/24; ip route del 192.0.2.0/24")
        assert "192.0.2.0/24" in monitor.stdout.readline()
    assert pinned_path(lab)


@shaped("two tiers")
def test_a_drain_empties_a_spine_and_ends_cleanly(lab):
    def forwarded(router):
        names, values, *_ = map(str.split, output(lab, router, "cat", "/proc/net/snmp").splitlines())
        return int(values[names.index("ForwDatagrams")])

    book(lab)
    spine, user = pinned_path(lab)[1], LabUser(lab.home)
    with watching(lab) as found:
        user.weft("drain", spine, "--wait")
    assert_unharmed(found[0], 3)
    assert pinned_path(lab)[1] != spine
    cancel_all(lab)
    before = forwarded(spine)
    with watching(lab):
        output(lab, "gpu2", "ping", "-c1", "gpu1")
    assert forwarded(spine) == before
    user.weft("undrain", spine)


@shaped("two tiers")
def test_one_command_withdraws_pins_and_drains_and_they_stay_withdrawn(lab):
    user = LabUser(lab.home)
    book(lab)
    user.weft("drain", "spine2", "--wait")
    steered = added_routes(lab)
    assert steered.keys() == {"leaf1", "leaf2", "leaf3"}
    user.weft("withdraw")
    assert tables(lab) == lab.own_tables
    lab.stop_controller(kill=True)
    lab.start_controller()
    assert tables(lab) == lab.own_tables
    with Client(home=lab.home) as weft:
        assert "Nothing is enforced" in " ".join(weft.get("job").caveats)
        user.weft("withdraw", "--undo")
        weft.healing.undrain("spine2")
        wait_until(lambda: added_routes(lab).keys() == {"leaf1"} and pinned_path(lab), "the pin", 20)


@shaped("two tiers")
def test_an_intent_is_not_active_while_the_router_filters_its_route_out(lab):
    vtysh(lab, "leaf1", "configure", "bgp route-map delay-timer 1", "route-map FROM-WEFT deny 5")
    try:
        with Client(home=lab.home) as weft:
            weft.create(parse_sentence(JOB))
            wait_until(lambda: "has not accepted" in weft.fabric.status().problems.get("leaf1", ""), "it", 20)
            assert weft.get("job").state is not State.ACTIVE and not added_routes(lab)
    finally:
        vtysh(lab, "leaf1", "configure", "no route-map FROM-WEFT deny 5", "no bgp route-map delay-timer")
    wait_until(lambda: pinned_path(lab), "the pin to be accepted", 20)


@pytest.mark.long
@shaped("two tiers")
def test_a_controller_at_another_address_keeps_the_pins_and_can_cancel_them(lab):
    def is_in_sync():
        try:
            with Client(home=lab.home, timeout_s=2) as weft:
                return not weft.fabric.status().problems
        except ApiError:
            return False

    book(lab)
    path = pinned_path(lab)
    lab.stop_controller(kill=True)
    serve = [*WEFT, "serve", "--database=sqlite:///weft.db"]
    with beside_the_controller(lab, *serve, addresses=[CONTROLLER_UNGUARDED]):
        wait_until(is_in_sync, "the second controller")
        assert pinned_path(lab) == path
        cancel_all(lab)
        assert kernel_routes(lab, "leaf1")["10.0.3.1"] == lab.own_tables["leaf1"]["10.0.3.0/24"]


@pytest.mark.long
@shaped("two tiers")
def test_the_sites_own_routing_takes_over_after_the_restart_time(lab):
    document = json.loads((lab.folder / "topology.json").read_text())
    (brief := lab.home / "brief.json").write_text(
        json.dumps(document).replace('"interface":', '"restart_time": "3", "interface":')
    )
    LabUser(lab.home).weft("topology", "apply", brief)
    book(lab)
    with watching(lab) as found:
        lab.stop_controller(kill=True)
        assert pinned_path(lab)
        wait_for_own_tables(lab)
    assert_unharmed(found[0], 3)
    lab.start_controller()
    LabUser(lab.home).weft("topology", "apply", lab.folder / "topology.json")


WEIGH = """
import asyncio, pathlib, sys
from controller.devices.bgp.driver import BgpDriver
from controller.devices.reconciler import Listener
from controller.model.rules import NextHop, RouteRule
from controller.topology.reading import read_topology

async def main():
    fabric, up = read_topology(pathlib.Path("topology.json")).fabric, asyncio.Queue()
    listener = Listener()
    listener.connected = up.put_nowait
    drivers = [BgpDriver(fabric, fabric.node_by_name[f"leaf{n}"]) for n in (1, 2, 3)]
    running = [asyncio.create_task(driver.run(listener)) for driver in drivers]
    for _ in running:
        await up.get()
    (prefix,) = fabric.prefixes_of(fabric.node_by_name["leaf3"])
    await drivers[0].write([RouteRule(0, prefix, (NextHop(2, 3), NextHop(3, 1)))])
    print("written", flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""


@shaped("two tiers")
@pytest.mark.parametrize("end", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.long)])
def test_weights_reach_the_kernel_and_end_with_their_controller(lab, end):
    def splits():
        return [sorted(hops.values()) for hops in added_routes(lab).get("leaf1", {}).values()]

    lab.stop_controller()
    addresses = CONTROLLER, CONTROLLER_UNGUARDED
    with beside_the_controller(lab, sys.executable, "-c", WEIGH, addresses=addresses) as script:
        assert script.stdout.readline() == "written\n"
        assert splits() == [[25, 75], [25, 75]]
        send(script, end)
        wait_until(lambda: splits() == [[1, 1], [1, 1]], "the weights to go", 20)
    with cut(lab, "spine1", "leaf3") as found:
        assert_unharmed(found, 3)


@pytest.mark.long
@shaped("parallel links")
def test_a_pin_to_one_of_two_parallel_links_survives_the_loss_of_all_beyond_it(lab):
    book(lab)
    with cut(lab, pinned_path(lab)[1], "leaf3") as found:
        assert_unharmed(found, 3)
    cancel_all(lab)
    book(lab)
    spine = pinned_path(lab)[1]
    lab.stop_controller(kill=True)
    with cut(lab, spine, "leaf3") as found:
        assert_unharmed(found, 3)
