"""Opens a channel, with TLS wherever a token would otherwise leave this machine in clear."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import grpc

from intents.errors import InputError
from intents.tls import Tls, is_loopback, read_authority, read_identity


def tls_from_environment() -> Tls | bool | None:
    given = Tls(*(os.environ.get(f"WEFT_TLS_{field.upper()}") or None for field in Tls._fields))
    switch = os.environ.get("WEFT_TLS", "").strip().lower()
    if switch not in ("", "on", "off"):
        raise InputError(f"{switch!r} is neither on nor off", field="WEFT_TLS")
    return False if switch == "off" else given if any(given) or switch else None


def open_channel(target: str, tls: Tls | bool | None, options: Mapping[str, int]) -> grpc.Channel:
    if not needs_tls(target, tls):
        return grpc.insecure_channel(target, tuple(options.items()))
    tls = tls if isinstance(tls, Tls) else Tls()
    if bool(tls.cert) != bool(tls.key):
        raise InputError("a client certificate and its key go together", field="tls")
    identity = read_identity(tls.cert, tls.key) if tls.cert and tls.key else ()
    credentials = grpc.ssl_channel_credentials(_authority(tls), *identity)
    named = {"grpc.ssl_target_name_override": tls.name} if tls.name else {}
    return grpc.secure_channel(target, credentials, tuple({**options, **named}.items()))


def needs_tls(target: str, tls: Tls | bool | None) -> bool:
    """With `tls` None, only loopback is reached in clear. A Unix socket always is."""
    if target.startswith("unix:") or tls is False:
        return False
    return tls is not None or not is_loopback(re.sub(r"^(dns|ipv4|ipv6):(///)?|:\d+$", "", target))


def _authority(tls: Tls) -> bytes | None:
    import ssl

    # gRPC would use a bundle of its own, which lacks the authorities that a site has added.
    path = tls.ca or ssl.get_default_verify_paths().cafile
    return read_authority(path) if path else None
