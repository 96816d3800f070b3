"""The part of the Polatis RESTCONF API that concerns cross-connects, with faults that can be injected."""

from __future__ import annotations

import asyncio
import hmac
import json
from typing import Any
from xml.etree import ElementTree

from aiohttp import web
from aiohttp.typedefs import Handler

from controller.devices.ocs.polatis import CROSS_CONNECTS, PORT_CONFIG, YANG_JSON, basic_authorization
from controller.devices.ocs.switch_model import Mirrors

# The emulator's own. A PUT replaces all the faults.
FAULTS = "/emulator/faults"
# `hang` answers nothing and changes nothing, `mute` applies a write and then hangs, `error` answers 503, and
# `forget` acknowledges a write without applying it.
API_FAULTS = ("ok", "hang", "mute", "error", "forget")


class _Refused(Exception):
    def __init__(self, status: int, tag: str, message: str) -> None:
        self.response = _json(
            {"ietf-restconf:errors": {"error": [{"error-tag": tag, "error-message": message}]}}, status
        )


class Emulator:
    """An N×N switch, where N is `ports`."""

    def __init__(self, mirrors: Mirrors, ports: int, username: str, password: str) -> None:
        self.api_fault = "ok"
        self._mirrors = mirrors
        self._ports = ports
        self._authorization = basic_authorization(username, password).encode()

    def runner(self) -> web.AppRunner:
        pair = CROSS_CONNECTS + "/pair={ingress}"
        application = web.Application(middlewares=[self._guard])
        application.add_routes(
            [
                web.get(CROSS_CONNECTS, self._list),
                web.put(CROSS_CONNECTS, self._replace_all),
                web.delete(CROSS_CONNECTS, self._replace_all),
                web.get(pair, self._get),
                web.put(pair, self._put),
                web.delete(pair, self._delete),
                web.get(PORT_CONFIG, self._port_config),
                web.put(FAULTS, self._set_faults),
            ]
        )
        return web.AppRunner(application, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        fault = "ok" if request.path == FAULTS else self.api_fault
        given = request.headers.get("Authorization", "").encode(errors="replace")
        writes = request.method != "GET"
        try:
            if not hmac.compare_digest(given, self._authorization):
                raise _Refused(401, "access-denied", "wrong user name or password")
            if fault == "hang":
                await asyncio.Event().wait()
            if fault == "error":
                raise _Refused(503, "operation-failed", "injected fault")
            response = web.Response(status=204) if fault == "forget" and writes else await handler(request)
            if fault == "mute" and writes:
                await asyncio.Event().wait()
        except _Refused as refusal:
            return refusal.response
        return response

    async def _list(self, _: web.Request) -> web.Response:
        pairs = [self._pair(source) for source in sorted(self._mirrors.cross_connects)]
        return _json({"optical-switch:cross-connects": {"pair": pairs} if pairs else {}})

    async def _replace_all(self, request: web.Request) -> web.Response:
        pairs = await self._pairs_in(request) if request.method == "PUT" else {}
        if len(set(pairs.values())) < len(pairs):
            raise _Refused(409, "in-use", "two pairs have the same egress")
        self._mirrors.cross_connects = pairs
        self._mirrors.settle()
        return web.Response(status=204)

    async def _get(self, request: web.Request) -> web.Response:
        return _json({"optical-switch:pair": [self._pair(self._existing(request))]})

    async def _put(self, request: web.Request) -> web.Response:
        source, pairs = self._port(request.match_info["ingress"]), await self._pairs_in(request)
        if list(pairs) != [source]:
            raise _Refused(400, "invalid-value", f"the body must be the one pair whose ingress is {source}")
        existed = source in self._mirrors.cross_connects
        try:
            self._mirrors.connect(source, pairs[source])
        except ValueError as error:
            raise _Refused(409, "in-use", str(error)) from None
        return web.Response(status=204 if existed else 201)

    async def _delete(self, request: web.Request) -> web.Response:
        self._mirrors.disconnect(self._existing(request))
        return web.Response(status=204)

    async def _port_config(self, _: web.Request) -> web.Response:
        failed, size = self._mirrors.failed_ports, self._ports
        ports = [
            {"port-id": index + 1, "status": "FAILED" if index % size + 1 in failed else "ENABLED"}
            for index in range(2 * size)
        ]
        return _json({"optical-switch:port-config": {"port": ports}})

    async def _set_faults(self, request: web.Request) -> web.Response:
        try:
            faults = await request.json()
            dark, failed = ({self._port(port) for port in faults.get(key, ())} for key in ("dark", "failed"))
        except (ValueError, TypeError, AttributeError):
            raise _Refused(
                400, "malformed-message", "give `api`, and the lists `dark` and `failed`"
            ) from None
        if (api_fault := faults.get("api", "ok")) not in API_FAULTS:
            raise _Refused(400, "invalid-value", f"`api` is one of {', '.join(API_FAULTS)}")
        self.api_fault, self._mirrors.dark_ports, self._mirrors.failed_ports = api_fault, dark, failed
        self._mirrors.settle()
        return web.Response(status=204)

    async def _pairs_in(self, request: web.Request) -> dict[int, int]:
        try:
            if request.content_type.endswith("xml"):
                root = ElementTree.fromstring(await request.read())
                elements = [root] if root.tag.rpartition("}")[2] == "pair" else root.findall("{*}pair")
                pairs = [(each.findtext("{*}ingress"), each.findtext("{*}egress")) for each in elements]
            else:
                (content,) = (await request.json()).values()
                entries = content if isinstance(content, list) else content.get("pair", ())
                pairs = [(each["ingress"], each["egress"]) for each in entries]
        except (ElementTree.ParseError, ValueError, KeyError, TypeError, AttributeError):
            raise _Refused(400, "malformed-message", "the body is not a list of pairs") from None
        return {self._port(ingress): self._port(egress, self._ports) for ingress, egress in pairs}

    def _port(self, number: object, offset: int = 0) -> int:
        text = str(number).strip()
        if not (text.isdecimal() and len(text) < 6 and offset < int(text) <= offset + self._ports):
            raise _Refused(400, "invalid-value", f"{text} is not from {offset + 1} to {offset + self._ports}")
        return int(text) - offset

    def _existing(self, request: web.Request) -> int:
        source = self._port(request.match_info["ingress"])
        if source not in self._mirrors.cross_connects:
            raise _Refused(404, "invalid-value", f"no pair has the ingress {source}")
        return source

    def _pair(self, source: int) -> dict[str, int]:
        return {"ingress": source, "egress": self._mirrors.cross_connects[source] + self._ports}


def _json(document: Any, status: int = 200) -> web.Response:
    return web.Response(body=json.dumps(document).encode(), status=status, content_type=YANG_JSON)
