"""Asks Prometheus's HTTP API for the present value of each query."""

from __future__ import annotations

import asyncio
import json
import ssl
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import aiohttp

from controller.devices.driver import DeviceError
from controller.devices.prometheus.options import PrometheusOptions
from intents import tls
from intents.errors import InputError, shortened
from intents.text import read_text

MAX_ANSWER_BYTES = 256 << 20
# The key of a second answer to `sampled_at`. Where the two differ, a scrape arrived between the queries.
SAMPLED_AGAIN = "sampled_again"


class PromSeries(NamedTuple):
    labels: Mapping[str, str]
    value: float


class PromAnswers(NamedTuple):
    # By Prometheus's own clock, in seconds.
    now_s: float
    # By query. One that failed is in `failures` instead, with the cause.
    series: dict[str, list[PromSeries]]
    failures: dict[str, str]


class _BadQuery(DeviceError):
    """The other queries may still work."""


def _tls_context(options: PrometheusOptions) -> ssl.SSLContext:
    """Raises InputError for a file that cannot be used."""
    authority = tls.read_authority(options.ca_file).decode() if options.ca_file else None
    context = ssl.create_default_context(cadata=authority)
    if options.cert_file and options.key_file:
        tls.read_identity(options.cert_file, options.key_file)
        context.load_cert_chain(options.cert_file, options.key_file)
    return context


async def ask_all(options: PrometheusOptions) -> PromAnswers:
    """Raises DeviceError. Secrets and certificates are read each time, so they can be rotated."""
    try:
        headers = await asyncio.to_thread(_headers, options)
        is_secure = options.url.lower().startswith("https")
        context = await asyncio.to_thread(_tls_context, options) if is_secure else None
        async with aiohttp.ClientSession(
            headers=headers,
            connector=aiohttp.TCPConnector(ssl=context or True),
            timeout=aiohttp.ClientTimeout(options.timeout),
        ) as session:
            return await _ask_in_turn(session, options)
    except TimeoutError:
        raise DeviceError(f"it did not answer within {options.timeout:g} s") from None
    except (aiohttp.ClientError, InputError, OSError, ValueError) as error:
        raise DeviceError(str(error) or type(error).__name__) from None


async def _ask_in_turn(session: aiohttp.ClientSession, options: PrometheusOptions) -> PromAnswers:
    url, queries = f"{options.url}/api/v1/query", options.queries
    if not (clock := await _ask(session, url, {"query": "vector(time())"})):
        raise DeviceError("it did not tell the time")
    answers = PromAnswers(clock[0].value, {}, {})
    in_order = {"sampled_at": "", **queries, SAMPLED_AGAIN: queries["sampled_at"]}
    for name, query in in_order.items():
        try:
            answers.series[name] = await _ask(session, url, {"query": query, "time": f"{answers.now_s:.3f}"})
        except _BadQuery as error:
            answers.failures[name] = str(error)
    return answers


async def _ask(session: aiohttp.ClientSession, url: str, form: Mapping[str, str]) -> list[PromSeries]:
    # A redirect would take the site's headers to some other server.
    async with session.post(url, data=form, allow_redirects=False) as response:
        if response.status not in (200, 400, 422):
            hint = "; check the credentials" * (response.status in (401, 403))
            raise DeviceError(f"it answered {response.status} {response.reason}{hint}")
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_ANSWER_BYTES:
                raise _BadQuery(f"its answer is over {MAX_ANSWER_BYTES >> 20} MiB; select only the switches")
    return await asyncio.to_thread(_series_in, body)


def _series_in(body: bytearray) -> list[PromSeries]:
    try:
        answer = json.loads(body)
        if answer["status"] != "success":
            raise _BadQuery(shortened(str(answer["error"]), 300))
        if (kind := answer["data"]["resultType"]) != "vector":
            raise _BadQuery(f"it gives a {kind}, and not one value for each port")
        return [PromSeries(dict(row["metric"]), float(row["value"][1])) for row in answer["data"]["result"]]
    except (ValueError, LookupError, TypeError):
        raise DeviceError("its answer is not that of Prometheus's API; check the url") from None


def _headers(options: PrometheusOptions) -> dict[str, str]:
    headers = dict(options.headers)
    if options.bearer_token_file:
        headers["Authorization"] = f"Bearer {read_text(Path(options.bearer_token_file)).strip()}"
    if options.password_file:
        password = Path(options.password_file).read_text(encoding="utf-8-sig").strip()
        headers["Authorization"] = f"Basic {b64encode(f'{options.username}:{password}'.encode()).decode()}"
    return headers
