import asyncio
import dataclasses
import signal
import threading
from contextlib import closing

import pytest

from controller.devices.driver import DeviceError
from controller.devices.ovs import connection
from controller.devices.ovs.driver import OvsDriver
from controller.model.addresses import Prefix
from controller.model.fabric import Endpoint
from controller.model.rules import ClassifierRule, QueueRule, TrafficClass
from intents.errors import InputError
from intents.model import ANY_TRAFFIC
from mininet_labs.system import run
from tests.support.bench import FABRIC, LEAF, SPEED_BPS, Events, eventually
from tests.support.leaf_rules import BASE, BOOKING, REMOTE, ROUTE, route
from tests.support.wire import Namespace


def driver_for(address, **options):
    return OvsDriver(dataclasses.replace(FABRIC, endpoints={LEAF: Endpoint("ovs", address, options)}), LEAF)


async def first_word_from(driver):
    """Runs a driver until it has connected or failed to."""
    events = Events()
    task = asyncio.create_task(driver.run(events))
    try:
        await eventually(lambda: events.connections or events.disconnections, "the driver to report")
    finally:
        task.cancel()
        await asyncio.wait([task])
    return "connected" if events.connections else events.disconnections[0]


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("127.0.0.1", {}, "neither host:port nor unix:path"),
        ("127.0.0.1:70000", {}, "neither host:port"),
        ("unix:", {}, "neither host:port"),
        ("ptcp:6653", {}, "neither host:port"),
        ("127.0.0.1:1", {"tls_crt": "x"}, "did you mean 'tls_cert'"),
        ("127.0.0.1:1", {"tls_ca": "x"}, "also needs tls_cert and tls_key"),
        ("127.0.0.1:1", {"tls_ca": "absent.pem", "tls_cert": "x", "tls_key": "x"}, "tls_ca absent.pem"),
        ("unix:s1.mgmt", {"tls_ca": "x"}, "not a Unix socket"),
    ],
)
def test_a_bad_endpoint_is_named(address, options, cause):
    with pytest.raises(InputError, match=f"switches.leaf1.endpoint: .*{cause}"):
        driver_for(address, **options)


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (b"", "closed the connection"),
        (b"\x01\x00\x00\x08\0\0\0\0", "does not speak OpenFlow 1.3"),
        (b"\x06\x00\x00\x10\0\0\0\0\0\x01\0\x08\0\0\0\x42", "does not speak OpenFlow 1.3"),
        (bytes(8), "not OpenFlow"),
    ],
)
async def test_a_peer_that_is_no_switch_is_reported(greeting, cause):
    async def answer(reader, writer):
        await reader.readexactly(8)
        writer.write(greeting)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        assert cause in await first_word_from(driver_for(f"127.0.0.1:{server.sockets[0].getsockname()[1]}"))


async def test_an_absent_socket_is_reported(tmp_path):
    assert f"{tmp_path}/s1.mgmt: " in await first_word_from(driver_for(f"unix:{tmp_path}/s1.mgmt"))


@pytest.mark.lab
async def test_it_connects_by_unix_socket(bench, device):
    assert await first_word_from(driver_for(f"unix:{device.switch.env['OVS_RUNDIR']}/s1.mgmt")) == "connected"


@pytest.mark.lab
async def test_tls_checks_the_switch(bench, device, tmp_path):
    for name in ("switch", "weft"):
        request = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName=DNS:{name}"
        )
        device.run(*request.split(), "-keyout", f"{tmp_path}/{name}.key", "-out", f"{tmp_path}/{name}.pem")
    device.switch.vsctl(
        "set-ssl", *(f"{tmp_path}/{file}" for file in ("switch.key", "switch.pem", "weft.pem"))
    )
    device.switch.vsctl(
        *["--id=@tls", "create", "controller", 'target="pssl:6653:127.0.0.1"'],
        *["--", "add", "bridge", "s1", "controller", "@tls"],
    )

    def dial(authority, name):
        files = {"tls_ca": f"{authority}.pem", "tls_cert": "weft.pem", "tls_key": "weft.key"}
        paths = {option: f"{tmp_path}/{file}" for option, file in files.items()}
        return first_word_from(driver_for("127.0.0.1:6653", tls_name=name, **paths))

    assert await dial("switch", "switch") == "connected"
    assert "CERTIFICATE_VERIFY_FAILED" in await dial("weft", "switch")
    assert "mismatch" in await dial("switch", "another")


@pytest.mark.lab
async def test_a_silent_switch_is_given_up_and_found_again(bench, device, monkeypatch):
    monkeypatch.setattr(connection, "ECHO_INTERVAL_S", 0.3)
    await bench.stop()
    await bench.start()
    await bench.write(BASE)
    vswitchd = device.switch.daemons[-1].process
    vswitchd.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(DeviceError, match="disconnected"):
            await bench.driver.read()
    finally:
        vswitchd.send_signal(signal.SIGCONT)
    await eventually(lambda: bench.events.connections == 2, "a second connection")
    assert "answered no echo" in bench.events.disconnections[0]
    assert await bench.driver.read() == bench.installed(BASE)


@pytest.mark.lab
async def test_a_refused_flow_is_named_and_takes_its_bundle_with_it(bench):
    with pytest.raises(DeviceError, match=r"leaf1 refused RouteRule\(label=9.*OFPBAC_"):
        await bench.write([ROUTE, route(9, REMOTE, {4: 1, 0xFF10: 1})])
    assert await bench.driver.read() == {}
    await bench.write([ROUTE])
    assert await bench.driver.read() == bench.installed([ROUTE])


@pytest.mark.lab
async def test_queues_on_a_port_that_is_not_there_are_refused(bench):
    with pytest.raises(DeviceError, match="leaf1 has no port 77"):
        await bench.write([QueueRule(77, SPEED_BPS)])
    assert await bench.driver.read() == {}


@pytest.mark.lab
async def test_a_namesake_of_a_switchs_interface_is_left_alone(bench, device):
    elsewhere = Namespace()
    with closing(elsewhere), elsewhere.entered():
        run("ip", "link", "add", "port4", "type", "veth")
        with pytest.raises(DeviceError, match="port4 is not in the controller's network namespace"):
            await bench.driver.write([QueueRule(4, SPEED_BPS)])
        assert "htb" not in run("tc", "qdisc", "show")


@pytest.mark.lab
async def test_a_probe_leaves_in_the_control_queue(bench):
    await bench.write(BASE)
    await bench.driver.send_probe(5, bytes(50))
    await eventually(bench.wires.collect, "the probe")
    assert (await bench.driver.counters()).queues[5, TrafficClass.CONTROL].sent_packets == 1


@pytest.mark.lab
async def test_a_large_table_with_high_ports_and_true_speeds_reads_back(bench):
    bench.scale = 1
    await bench.stop()
    await bench.start()
    rules = BASE + BOOKING + [route(3, Prefix(n << 8, 24), {4: 1, 5: n % 9 + 1}) for n in range(2000)]
    rules += [ClassifierRule(ports, REMOTE, ANY_TRAFFIC, 1) for ports in [(63,), tuple(range(64, 96))]]
    await bench.write(rules)
    assert await bench.driver.read() == {rule.key: rule for rule in rules}


async def test_a_reading_that_is_given_up_ends_before_the_queues_are_used_again():
    driver, steps = driver_for("tcp:127.0.0.1:1"), []
    begun, overtaken = threading.Event(), threading.Event()

    def read(_):
        begun.set()
        overtaken.wait(0.2)
        steps.append("read")

    def write(_):
        steps.append("write")
        overtaken.set()

    reading = asyncio.create_task(driver._in_kernel(read))
    await asyncio.to_thread(begun.wait)
    reading.cancel()
    await driver._in_kernel(write)
    assert steps == ["read", "write"]
