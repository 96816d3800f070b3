"""What a Polatis endpoint in a topology file may say."""

from __future__ import annotations

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from controller.model.fabric import Fabric
from intents.errors import InputError, did_you_mean
from intents.syntax.units import parse_duration_us
from intents.text import decode, read_bytes

DEFAULT_PORT = 8008
_TLS = ("tls_ca", "tls_cert", "tls_key", "tls_name")
_KNOWN = ("ports", "username", "password_file", "password_env", "timeout", "retries", *_TLS)


@dataclass(frozen=True, slots=True, kw_only=True)
class OcsOptions:
    url: str
    # The N of an N×N switch, whose inputs are 1 to N and outputs N + 1 to 2N.
    ports: int
    username: str | None = None
    password: str = field(default="", repr=False)
    timeout_s: float = 2.0
    retries: int = 2
    tls: ssl.SSLContext | None = None
    # The name that the switch's certificate must bear, if it is not the host's.
    tls_name: str | None = None


def read_options(fabric: Fabric, ocs: int) -> OcsOptions:
    endpoint = fabric.endpoints[ocs]
    highest_port = int(fabric.link_port[fabric.links_from(ocs)].max(initial=1))
    try:
        return _read(endpoint.address.strip(), endpoint.options, highest_port)
    except InputError as error:
        raise InputError(error.cause, field=f"ocs.{fabric.names[ocs]}.endpoint.{error.field}") from None


def _read(address: str, given: Mapping[str, str], highest_port: int) -> OcsOptions:
    for option in given:
        if option == "password":
            raise _error(option, "topologies are stored and exported; use password_file or password_env")
        if option not in _KNOWN:
            raise _error(option, f"Polatis has no such option{did_you_mean(option, _KNOWN)}")
    if "ports" not in given:
        raise _error("ports", "give the switch's size: N, for an N×N switch")
    ports = _number(given, "ports", 1, 32767)
    if ports < highest_port:
        raise _error("ports", f"the switch has {ports} ports, but a fibre is on port {highest_port}")
    if ":" in given.get("username", ""):
        raise _error("username", "HTTP allows no colon in a user name")
    url = _url(address, wants_tls=any(option in given for option in _TLS))
    return OcsOptions(
        url=url,
        ports=ports,
        username=given.get("username"),
        password=_password(given),
        timeout_s=_timeout_s(given.get("timeout", "2s")),
        retries=_number({"retries": "2", **given}, "retries", 0, 10),
        tls=_tls(given) if url.startswith("https:") else None,
        tls_name=given.get("tls_name"),
    )


def _url(address: str, wants_tls: bool) -> str:
    if "@" in address:
        raise InputError("give credentials as the options username and password_file", field="address")
    try:
        parts = urlsplit(address if "://" in address else f"{'https' if wants_tls else 'http'}://{address}")
        extras = parts.path.strip("/") or parts.query or parts.fragment or " " in address
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or extras:
            raise ValueError(address)
    except ValueError:
        raise InputError(f"{address!r} is not [https://]host[:port]", field="address") from None
    if wants_tls and parts.scheme == "http":
        raise InputError("the tls_ options need https, not http", field="address")
    port = "" if parts.port or parts.scheme == "https" else f":{DEFAULT_PORT}"
    return f"{parts.scheme}://{parts.netloc.rstrip(':')}{port}"


def _number(given: Mapping[str, str], option: str, lowest: int, highest: int) -> int:
    text = given[option].strip()
    if not (text.isdecimal() and len(text) < 10 and lowest <= int(text) <= highest):
        raise _error(option, f"{text!r} is not a whole number from {lowest} to {highest}")
    return int(text)


def _timeout_s(text: str) -> float:
    try:
        timeout_us = parse_duration_us(text)
    except InputError as error:
        raise _error("timeout", error.cause) from None
    if timeout_us <= 0:
        raise _error("timeout", "it must be longer than zero")
    return timeout_us / 1e6


def _password(given: Mapping[str, str]) -> str:
    sources = [option for option in ("password_file", "password_env") if option in given]
    if len(sources) != ("username" in given):
        raise _error("username", "it goes together with either password_file or password_env")
    if "password_env" in given:
        if given["password_env"] not in os.environ:
            raise _error("password_env", f"the variable {given['password_env']} is not set")
        return os.environ[given["password_env"]]
    if "password_file" not in given:
        return ""
    file = Path(given["password_file"]).expanduser()
    try:
        # Not `read_text`, whose tidying would change a password.
        return decode(read_bytes(file), file=str(file)).rstrip("\r\n")
    except InputError as error:
        raise _error("password_file", str(error)) from None


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    if ("tls_cert" in given) != ("tls_key" in given):
        raise _error("tls_cert", "tls_cert and tls_key go together")
    path = {option: Path(given[option]).expanduser() for option in _TLS[:3] if option in given}
    try:
        context = ssl.create_default_context(cafile=path.get("tls_ca"))
    except OSError as failure:
        raise _error("tls_ca", f"cannot use {given['tls_ca']}: {failure.strerror}") from None
    if "tls_cert" in given:
        try:
            # Without a password, OpenSSL would ask the terminal for one if the key is encrypted.
            context.load_cert_chain(path["tls_cert"], path["tls_key"], password="")
        except OSError as failure:
            cause = f"cannot use {given['tls_cert']} with {given['tls_key']}: {failure.strerror}"
            raise _error("tls_cert", cause) from None
    return context


def _error(option: str, cause: str) -> InputError:
    return InputError(cause, field=f"options.{option}")
