"""The driver against the emulator's HTTP server, on loopback."""

import asyncio
import ssl
from contextlib import AsyncExitStack
from dataclasses import replace
from types import SimpleNamespace

import aiohttp
import pytest
import trustme
from aiohttp import web

from controller.devices.driver import DeviceError
from controller.devices.ocs.driver import make_ocs_driver
from controller.devices.ocs.polatis import CROSS_CONNECTS, basic_authorization
from controller.devices.ocs.switch_model import Mirrors
from controller.model.fabric import Endpoint, OcsTiming
from controller.topology import generate
from intents.errors import InputError
from mininet_labs.ocs.restconf import Emulator

FABRIC = generate.ocs_mesh(pods=2, hosts_per_pod=1, optical_switches=1, fibres=2)
OCS = int(FABRIC.optical_switches[0])
PASSWORD = "pässword: 1"


def driver_for(address, **options):
    endpoint = Endpoint("polatis", address, {key: str(value) for key, value in options.items() if value})
    return make_ocs_driver(replace(FABRIC, endpoints={OCS: endpoint}), OCS)


@pytest.fixture
async def rig(tmp_path):
    async with AsyncExitStack() as stack:
        rig = SimpleNamespace(now_us=0)
        rig.mirrors = Mirrors(OcsTiming(200, 800), lambda: rig.now_us, lambda *_: None)
        rig.emulator = Emulator(rig.mirrors, 8, "admin", PASSWORD)
        (tmp_path / "password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())

        async def serve(tls=None, runner=None):
            runner = runner or rig.emulator.runner()
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            return f"127.0.0.1:{runner.addresses[0][1]}"

        def driver(address=None, **options):
            usual = {"ports": 8, "username": "admin", "password_file": tmp_path / "password"}
            made = driver_for(address or rig.address, **usual | options)
            stack.push_async_callback(made.close)
            return made

        async def http(method, path="", **options):
            headers = {"Authorization": basic_authorization("admin", PASSWORD)}
            url = f"http://{rig.address}{CROSS_CONNECTS}{path}"
            async with aiohttp.request(method, url, headers=headers, **options) as response:
                return response.status, await response.json(content_type=None)

        rig.address, rig.serve, rig.driver, rig.http = await serve(), serve, driver, http
        yield rig


def container(*pairs):
    return {"optical-switch:cross-connects": {"pair": [{"ingress": a, "egress": b} for a, b in pairs]}}


async def test_a_link_lights_when_both_directions_have_stood_for_the_dark_time(rig):
    driver = rig.driver()
    await driver.connect(1, 3)
    rig.now_us = 5000
    await driver.connect(3, 1)
    assert await rig.http("GET") == (200, container((1, 11), (3, 9)))
    for rig.now_us, lit in ((5999, set()), (6000, {(1, 3)})):
        await driver.connect(1, 3)
        assert rig.mirrors.lit == lit
    await driver.disconnect(3)
    await driver.disconnect(3)
    assert not rig.mirrors.lit and (await driver.read()).cross_connects == {1: 3}


async def test_the_driver_spares_the_pairs_that_a_put_on_the_container_wipes(rig):
    driver = rig.driver()
    await rig.http("PUT", json=container((7, 16)))
    await driver.connect(1, 2)
    await driver.disconnect(1)
    assert (await driver.read()).cross_connects == {7: 8}
    with pytest.raises(DeviceError, match="HTTP 409: the output of port 8 is in use by port 7"):
        await driver.connect(1, 8)
    await rig.http("PUT", json=container((2, 9)))
    assert (await driver.read()).cross_connects == {2: 1}


async def test_only_a_failed_port_is_reported(rig):
    rig.mirrors.failed_ports, rig.mirrors.dark_ports = {8}, {2}
    assert (await rig.driver().read()).bad_ports == {8}


@pytest.mark.parametrize(("fault", "applied"), [("hang", {}), ("mute", {1: 2})])
async def test_a_silent_switch_times_out_whether_or_not_it_acted(rig, fault, applied):
    rig.emulator.api_fault = fault
    with pytest.raises(DeviceError, match=r"no answer within 0\.3 s"):
        await rig.driver(timeout="300ms", retries=1).connect(1, 2)
    rig.emulator.api_fault = "ok"
    assert (await rig.driver().read()).cross_connects == applied


async def test_a_passing_error_is_retried(rig):
    rig.emulator.api_fault = "error"
    with pytest.raises(DeviceError, match="HTTP 503"):
        await rig.driver(retries="0").connect(1, 2)
    asyncio.get_running_loop().call_later(0.15, setattr, rig.emulator, "api_fault", "ok")
    await rig.driver(retries=5).connect(1, 2)
    assert rig.mirrors.cross_connects == {1: 2}


async def test_wrong_credentials_and_a_wrong_size_are_named(rig, monkeypatch):
    monkeypatch.setenv("OCS_PASSWORD", "wrong")
    with pytest.raises(DeviceError, match="refused the user 'admin'"):
        await rig.driver(password_file=None, password_env="OCS_PASSWORD").connect(1, 2)
    assert not rig.mirrors.cross_connects
    await rig.driver().connect(1, 2)
    with pytest.raises(DeviceError, match="check the option `ports`"):
        await rig.driver(ports=16).read()


@pytest.mark.parametrize("body", ["<html>", "[]", '{"other": 1}', '{"optical-switch:cross-connects": 3}'])
async def test_another_kind_of_server_is_not_taken_for_an_empty_switch(rig, body):
    async def answer(_):
        return web.Response(text=body)

    application = web.Application()
    application.router.add_get(CROSS_CONNECTS, answer)
    with pytest.raises(DeviceError, match="does not answer as a Polatis switch does"):
        await rig.driver(await rig.serve(runner=web.AppRunner(application))).read()


async def test_tls_checks_the_switch_and_shows_a_client_certificate(rig, tmp_path):
    authority, server = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("ocs.test").configure_cert(server)
    authority.configure_trust(server)
    server.verify_mode = ssl.CERT_REQUIRED
    ca, client = tmp_path / "ca.pem", tmp_path / "client.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("weft.test").private_key_and_cert_chain_pem.write_to_path(client)
    address = await rig.serve(server)
    good = {"tls_ca": ca, "tls_name": "ocs.test", "tls_cert": client, "tls_key": client, "retries": "0"}
    for wrong in ({"tls_ca": None}, {"tls_name": None}, {"tls_cert": None, "tls_key": None}):
        with pytest.raises(DeviceError):
            await rig.driver(address, **good | wrong).connect(3, 4)
    await rig.driver(address, **good).connect(1, 2)
    assert rig.mirrors.cross_connects == {1: 2}


@pytest.mark.parametrize(
    ("address", "options", "complaint"),
    [
        ("127.0.0.1", {"ports": None}, "ocs.ocs1.endpoint.options.ports: give the switch's size"),
        ("127.0.0.1", {"ports": 3}, "a fibre is on port 4"),
        ("127.0.0.1", {"password": "x"}, "use password_file or password_env"),
        ("127.0.0.1", {"username": "x"}, "goes together with"),
        ("127.0.0.1", {"username": "x", "password_env": "WEFT_UNSET"}, "WEFT_UNSET is not set"),
        ("127.0.0.1", {"timout": "1s"}, "did you mean 'timeout'"),
        ("127.0.0.1", {"timeout": "soon"}, "options.timeout"),
        ("127.0.0.1", {"tls_ca": "absent.pem"}, "cannot use absent.pem"),
        ("http://127.0.0.1", {"tls_name": "x"}, "need https"),
        ("127.0.0.1:port", {}, "is not [https://]host[:port]"),
        ("a:b@127.0.0.1", {}, "give credentials as the options"),
    ],
)
def test_a_bad_endpoint_is_explained(address, options, complaint):
    with pytest.raises(InputError) as error:
        driver_for(address, **{"ports": 8} | options)
    assert complaint in str(error.value)


@pytest.mark.parametrize(
    "body", [{"a": [{"ingress": 1, "egress": 8}]}, {"a": [{"ingress": 2, "egress": 9}]}, []]
)
async def test_the_emulator_refuses_a_malformed_pair(rig, body):
    status, _ = await rig.http("PUT", "/pair=1", json=body)
    assert status == 400 and not rig.mirrors.cross_connects
