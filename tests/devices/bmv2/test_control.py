"""Who controls a real switch, over what channel, and with which program."""

import asyncio
import dataclasses
import shutil
from contextlib import asynccontextmanager

import pytest
from finsy.proto import p4r

from controller.devices.bmv2.compiling import COMPILED, COMPILER, compile_program, p4info_path
from controller.devices.bmv2.encoding import Encoder
from controller.devices.bmv2.options import read_options
from controller.devices.bmv2.pipeline import Entry, load_pipeline
from controller.devices.bmv2.session import P4RuntimeSession
from controller.devices.driver import DeviceError
from controller.model.rules import ForeignRule, SettingsRule, Table
from mininet_labs.switches import Bmv2
from mininet_labs.system import run
from tests.support.bench import LEAF, Events, device_bench, eventually, running_device
from tests.support.leaf_rules import BASE, BOOKING, LOCAL, SENDER, TAG, from_host, host

pytestmark = [pytest.mark.lab, pytest.mark.untimed]

EXTENSION = """
#include "pipeline.p4"

control MyIngress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    WeftIngress() weft;
    apply {
        if (hdr.udp.isValid() && hdr.udp.destination_port == 666) {
            mark_to_drop(std);
        } else {
            weft.apply(hdr, meta, std);
        }
    }
}

V1Switch(WeftParser(), WeftVerify(), MyIngress(), WeftEgress(), WeftChecksum(), WeftDeparser()) main;
"""


def use_options(bench, base, **options):
    given = {name: str(value) for name, value in options.items()}
    bench.endpoint = dataclasses.replace(base, options={**base.options, **given})


@asynccontextmanager
async def by_hand(leaf, pipeline=None):
    """Takes the switch from its driver, as an operator's own P4Runtime client would, and gives it back."""
    connections = leaf.events.connections
    session = P4RuntimeSession(read_options(leaf.endpoint, "leaf1"), pipeline or load_pipeline(), 2**100)
    try:
        await session.claim()
        await session.receive()
        await eventually(lambda: leaf.events.disconnections, "the driver to notice")
        yield session
    finally:
        await session.close()
    await eventually(lambda: leaf.events.connections > connections, "the driver to return")


def foreign(state):
    return [rule for rule in state.values() if isinstance(rule, ForeignRule)]


async def test_a_driver_that_lost_the_switch_writes_nothing(leaf):
    async with by_hand(leaf):
        assert "another controller" in leaf.events.disconnections[0]
        with pytest.raises(DeviceError):
            await leaf.write(BASE)
    assert await leaf.driver.read() == {}


async def test_a_probe_that_is_given_up_leaves_the_switch_connected(leaf):
    await leaf.write(BASE)
    for turns in range(1, 5):
        sending = asyncio.create_task(leaf.driver.send_probe(5, bytes(50)))
        for _ in range(turns):
            await asyncio.sleep(0)
        sending.cancel()
        await asyncio.wait([sending])
    await leaf.driver.send_probe(6, bytes(50))
    await eventually(lambda: 6 in dict(leaf.wires.collect()), "the last probe")
    assert not leaf.events.disconnections


async def test_entries_changed_by_hand_are_seen_and_put_right(leaf):
    await leaf.write(BASE + BOOKING)
    async with by_hand(leaf) as session:
        update = Encoder(load_pipeline()).update
        await session.write(
            [
                update(p4r.Update.DELETE, Entry("sender.share.bytes", (TAG, 1), "meter_bytes")),
                update(p4r.Update.INSERT, Entry("receiver.verdicts.counts", (5, 2, 0), "count")),
            ]
        )
    state = await leaf.driver.read()
    assert SENDER.key not in state
    assert any("receiver.verdicts.counts(tag=5" in rule.description for rule in foreign(state))
    await leaf.write([SENDER], foreign(state))
    assert await leaf.driver.read() == leaf.installed(BASE + BOOKING)


@pytest.mark.parametrize("copies_the_cookie", [False, True])
async def test_an_unexpected_program_is_reported_and_replaced(leaf, tmp_path, copies_the_cookie):
    await leaf.write(BASE)
    other = tmp_path / "other.json"
    other.write_text(COMPILED.read_text().replace('"weft.p4"', '"other.p4"'))
    shutil.copy(p4info_path(COMPILED), p4info_path(other))
    pipeline = load_pipeline(other)
    if copies_the_cookie:
        pipeline.config.cookie.cookie = load_pipeline().cookie
    async with by_hand(leaf, pipeline) as session:
        await session.push_pipeline()
    [report] = (await leaf.driver.read()).values()
    assert report.key[0] == Table.FOREIGN and "unexpected pipeline" in report.description

    await leaf.write([*BASE[1:], SettingsRule(LEAF, 1, LOCAL, sample_every=1)], [report])
    assert not foreign(await leaf.driver.read())
    assert all(await leaf.forward([from_host(1, host(2))], 1))
    assert len(await eventually(lambda: leaf.events.reports, "a report")) == 1


@pytest.mark.long
@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"p4c ({COMPILER}) is not installed")
async def test_a_program_that_extends_wefts_is_loaded_and_driven(tmp_path):
    source = tmp_path / "mine.p4"
    source.write_text(EXTENSION)
    compiled = compile_program(source, tmp_path)
    with running_device("bmv2", tmp_path) as device, device_bench(device) as leaf:
        use_options(leaf, leaf.endpoint, pipeline=compiled)
        async with leaf.emptied():
            await leaf.write(BASE + BOOKING)
            assert await leaf.driver.read() == leaf.installed(BASE + BOOKING)
            kept, dropped = await leaf.forward([from_host(1), from_host(1, destination_port=666)], 1)
            assert (kept[1].dscp, dropped) == (26, None)
            assert (await leaf.driver.counters()).senders[TAG, 1].booked_bytes > 0


async def test_a_restarted_switch_is_found_empty_and_works_again(tmp_path):
    with running_device("bmv2", tmp_path) as device, device_bench(device) as leaf:
        async with leaf.emptied():
            await leaf.write(BASE)
            device.switch.stop()
            await eventually(lambda: leaf.events.disconnections, "the driver to notice")
            device.switch.daemon = device.namespace.launch(Bmv2, tmp_path, 1, device.wires.interfaces).daemon
            await eventually(lambda: leaf.events.connections == 2, "the driver to return")
            assert await leaf.driver.read() == {}
            await leaf.write(BASE)
            assert all(await leaf.forward([from_host(1)], 1))


def certificate(folder, name):
    """Self-signed, so it is its own authority."""
    pem, key = folder / f"{name}.pem", folder / f"{name}.key"
    run(
        *("openssl", "req", "-x509", "-nodes", "-days", "1", "-newkey", "rsa:2048", "-subj", f"/CN={name}"),
        *("-addext", f"subjectAltName=DNS:{name}", "-out", str(pem), "-keyout", str(key)),
    )
    return pem, key


async def test_tls_checks_both_ends(tmp_path):
    switch, controller, stranger = (certificate(tmp_path, name) for name in ("leaf1", "weft", "stranger"))
    serving = ["--grpc-server-ssl", "--grpc-server-with-client-auth", f"--grpc-server-cacert={controller[0]}"]
    serving += [f"--grpc-server-cert={switch[0]}", f"--grpc-server-key={switch[1]}"]
    server = {"tls_ca": switch[0], "tls_name": "leaf1"}
    both = server | {"tls_cert": controller[0], "tls_key": controller[1]}
    wrong = [
        {},
        server,
        both | {"tls_ca": stranger[0]},
        both | {"tls_name": "leaf2"},
        both | {"tls_cert": stranger[0], "tls_key": stranger[1]},
    ]
    with running_device("bmv2", tmp_path, *serving) as device, device_bench(device) as leaf:
        plain = leaf.endpoint
        for options in wrong:
            use_options(leaf, plain, **options)
            events = Events()
            task = asyncio.create_task(leaf.make_driver().run(events))
            await eventually(lambda events=events: events.disconnections or events.connections, "an outcome")
            task.cancel()
            await asyncio.wait([task])
            assert not events.connections and "UNAVAILABLE" in events.disconnections[0], options
        use_options(leaf, plain, **both)
        async with leaf.emptied():
            await leaf.write(BASE)
            assert all(await leaf.forward([from_host(1)], 1))
