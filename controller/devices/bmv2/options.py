"""What a BMv2 endpoint in a topology file may say."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import grpc

from controller.model.fabric import Endpoint
from intents.errors import InputError, did_you_mean

_KNOWN = ("device_id", "thrift_port", "pipeline", "tls_ca", "tls_cert", "tls_key", "tls_name")


@dataclass(frozen=True, slots=True)
class Bmv2Options:
    address: str
    host: str
    device_id: int
    thrift_port: int
    pipeline: Path | None
    credentials: grpc.ChannelCredentials | None
    # The name that the switch's certificate must bear, if it is not the host's.
    tls_name: str | None


def read_options(endpoint: Endpoint, switch_name: str) -> Bmv2Options:
    given = endpoint.options

    def error(option: str, cause: str) -> InputError:
        return InputError(cause, field=f"switches.{switch_name}.endpoint.{option}")

    def number(option: str, text: str, lowest: int, highest: int) -> int:
        if not (text.strip().isdecimal() and len(text) < 30 and lowest <= int(text) <= highest):
            raise error(option, f"{text!r} is not a whole number from {lowest} to {highest}")
        return int(text)

    def pem(option: str) -> bytes | None:
        if option not in given:
            return None
        try:
            content = Path(given[option]).expanduser().read_bytes()
        except OSError as failure:
            raise error(f"options.{option}", f"cannot read {given[option]}: {failure.strerror}") from None
        if b"-----BEGIN" not in content:
            raise error(f"options.{option}", f"{given[option]} is not a PEM file")
        return content

    for option in given:
        if option not in _KNOWN:
            raise error(f"options.{option}", f"BMv2 has no such option{did_you_mean(option, _KNOWN)}")
    host, _, port = endpoint.address.rpartition(":")
    if not host:
        raise error("address", f"{endpoint.address!r} is not host:port")
    number("address", port, 1, 65535)
    if ("tls_cert" in given) != ("tls_key" in given):
        raise error("options", "tls_cert and tls_key go together")
    credentials = None
    if any(option.startswith("tls_") for option in given):
        credentials = grpc.ssl_channel_credentials(pem("tls_ca"), pem("tls_key"), pem("tls_cert"))
    return Bmv2Options(
        address=endpoint.address,
        host=host.strip("[]"),
        # The defaults are BMv2's own.
        device_id=number("options.device_id", given.get("device_id", "0"), 0, 2**64 - 1),
        thrift_port=number("options.thrift_port", given.get("thrift_port", "9090"), 1, 65535),
        pipeline=Path(given["pipeline"]).expanduser() if "pipeline" in given else None,
        credentials=credentials,
        tls_name=given.get("tls_name"),
    )
