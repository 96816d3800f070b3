"""Drives a Polatis switch over RESTCONF.

A PUT or DELETE on the cross-connects container replaces every circuit on the switch, other people's too, so
each write names one pair.
"""

from __future__ import annotations

import asyncio
import base64
import json
from http import HTTPStatus
from typing import Any

import aiohttp

from controller.devices.driver import DeviceError
from controller.devices.ocs.options import OcsOptions
from controller.devices.ocs.state import OcsState

CROSS_CONNECTS = "/api/data/optical-switch:cross-connects"
PORT_CONFIG = "/api/data/optical-switch:port-config"
YANG_JSON = "application/yang-data+json"
YANG_XML = "application/yang-data+xml"

_FIRST_PAUSE_S = 0.1
_BAD_STATUSES = ("FAILED", "DISABLED")


class PolatisDriver:
    def __init__(self, options: OcsOptions) -> None:
        self._options = options
        self._session: aiohttp.ClientSession | None = None

    async def read(self) -> OcsState:
        size = self._options.ports
        pairs = await self._request("GET", CROSS_CONNECTS)
        ports = await self._request("GET", PORT_CONFIG, may_be_absent=True)
        try:
            found = {
                int(pair["ingress"]): int(pair["egress"]) - size
                # Models before August 2017 call the list `pairs`.
                for pair in _entries(pairs, "optical-switch:cross-connects", "pair", "pairs")
            }
            bad = frozenset(
                (int(port["port-id"]) - 1) % size + 1
                for port in _entries(ports, "optical-switch:port-config", "port")
                if port.get("status") in _BAD_STATUSES
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise DeviceError(f"{self._options.url} does not answer as a Polatis switch does") from None
        for source, target in found.items():
            if not (1 <= source <= size and 1 <= target <= size):
                raise DeviceError(
                    f"its cross-connect from {source} to {target + size} does not fit "
                    f"a {size}×{size} switch; check the option `ports`"
                )
        return OcsState(found, bad)

    async def connect(self, source: int, target: int) -> None:
        # XML, because that is the form in which real switches are known to accept a single pair.
        pair = f"<pair><ingress>{source}</ingress><egress>{target + self._options.ports}</egress></pair>"
        await self._request("PUT", f"{CROSS_CONNECTS}/pair={source}", pair)

    async def disconnect(self, source: int) -> None:
        await self._request("DELETE", f"{CROSS_CONNECTS}/pair={source}", may_be_absent=True)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _request(
        self, method: str, path: str, body: str | None = None, *, may_be_absent: bool = False
    ) -> bytes:
        options = self._options
        for attempt in range(options.retries + 1):
            if attempt:
                await asyncio.sleep(_FIRST_PAUSE_S * 2 ** (attempt - 1))
            try:
                status, answer = await self._send(method, path, body)
            except TimeoutError:
                cause = f"gave no answer within {options.timeout_s:g} s"
                continue
            except aiohttp.ClientSSLError as error:
                raise DeviceError(f"TLS with {options.url} failed: {error.__cause__ or error}") from None
            except aiohttp.ClientError as error:
                cause = f"cannot be reached ({error})"
                continue
            if status < HTTPStatus.MULTIPLE_CHOICES:
                return answer
            if status == HTTPStatus.NOT_FOUND and may_be_absent:
                return b""
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                whom = f"the user {options.username!r}" if options.username else "a call without a username"
                raise DeviceError(f"{options.url} refused {whom} (HTTP {status})")
            cause = f"answered {method} {path} with HTTP {status}{_explanation(answer)}"
            if status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.TOO_MANY_REQUESTS:
                break
        raise DeviceError(f"{options.url} {cause}")

    async def _send(self, method: str, path: str, body: str | None) -> tuple[int, bytes]:
        options = self._options
        self._session = self._session or aiohttp.ClientSession()
        headers = {"Accept": YANG_JSON} | ({"Content-Type": YANG_XML} if body else {})
        if options.username is not None:
            headers["Authorization"] = basic_authorization(options.username, options.password)
        async with (
            asyncio.timeout(options.timeout_s),
            self._session.request(
                method,
                options.url + path,
                data=body,
                headers=headers,
                ssl=options.tls or True,
                server_hostname=options.tls_name,
                allow_redirects=False,
            ) as response,
        ):
            return response.status, await response.read()


def basic_authorization(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _entries(answer: bytes, container: str, *names: str) -> list[Any]:
    """An empty container may come as no content, as `{}`, or without its list."""
    document = json.loads(answer) if answer.strip() else {}
    content = document[container] if document != {} else {}
    return [entry for name in names for entry in content.get(name, ())]


def _explanation(answer: bytes) -> str:
    try:
        (errors,) = json.loads(answer).values()
        return f": {errors['error'][0]['error-message']}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return ""
