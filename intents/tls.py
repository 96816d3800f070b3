"""TLS between a client and the controller."""

from __future__ import annotations

import ipaddress
import os
import re
from pathlib import Path
from typing import NamedTuple

from intents.errors import InputError
from intents.text import read_bytes


class Tls(NamedTuple):
    """How a client connects. The files are PEM."""

    # The authority that signed the controller's certificate. The default is the system's.
    ca: str | os.PathLike[str] | None = None
    # For a controller that asks for a client certificate.
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    # The name that the controller's certificate must bear. The default is the address's host.
    name: str | None = None


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def read_authority(path: str | os.PathLike[str]) -> bytes:
    import ssl

    pem = _read(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.decode())
    except (ssl.SSLError, ValueError):
        raise InputError("holds no PEM certificate", file=os.fspath(path)) from None
    return pem


def read_identity(cert: str | os.PathLike[str], key: str | os.PathLike[str]) -> tuple[bytes, bytes]:
    """The key and the certificate chain. They are checked here, since gRPC does not say what is wrong."""
    import ssl

    chain, secret = read_authority(cert), _read(key)
    if b"PRIVATE KEY-----" not in secret:
        raise InputError("holds no PEM private key", file=os.fspath(key))
    if b"ENCRYPTED" in secret:
        raise InputError("the key has a passphrase; remove it with `openssl pkey`", file=os.fspath(key))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            Path(cert).expanduser(), Path(key).expanduser()
        )
    except ssl.SSLError as error:
        cause = (error.reason or "unreadable").lower().replace("_", " ")
        raise InputError(f"cannot be used with {os.fspath(cert)}: {cause}", file=os.fspath(key)) from None
    return secret, chain


def _read(path: str | os.PathLike[str]) -> bytes:
    # Only the blocks: bundles have comments in any language, and `ssl` takes only ASCII.
    blocks = re.findall(rb"(?s)-----BEGIN .*?-----END [^-]*-----", read_bytes(Path(path).expanduser()))
    return b"".join(line + b"\n" for block in blocks for line in block.splitlines())
