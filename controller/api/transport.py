"""Where the API and the dashboard may listen, and with what TLS."""

from __future__ import annotations

import ssl
from dataclasses import dataclass

import grpc

from intents.errors import InputError
from intents.tls import is_loopback, read_authority, read_identity


@dataclass(frozen=True, kw_only=True)
class Transport:
    """The files are PEM."""

    cert: str | None = None
    key: str | None = None
    # With this, a client must show a certificate that it signed, as well as a token.
    client_ca: str | None = None
    insecure: bool = False

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise InputError("--tls-cert and --tls-key go together")
        if self.client_ca and not self.cert:
            raise InputError("--tls-client-ca needs --tls-cert and --tls-key")

    def host_of(self, listen: str, flag: str) -> str:
        host, _, port = listen.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
            raise InputError(f"{listen!r} is not HOST:PORT, such as 127.0.0.1:7050", field=flag)
        if self.exposes_tokens(host) and not self.insecure:
            raise InputError(
                f"{host} is not a loopback address, and tokens would travel in clear; "
                "give --tls-cert and --tls-key, or accept that with --insecure",
                field=flag,
            )
        return host

    def exposes_tokens(self, host: str) -> bool:
        return not (self.cert or is_loopback(host))

    def for_grpc(self) -> grpc.ServerCredentials | None:
        if not (self.cert and self.key):
            return None
        authority = read_authority(self.client_ca) if self.client_ca else None
        return grpc.ssl_server_credentials([read_identity(self.cert, self.key)], authority, bool(authority))

    def for_https(self) -> ssl.SSLContext | None:
        if not (self.cert and self.key):
            return None
        # Not the default context, which would trust the system's authorities to vouch for clients.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        if self.client_ca:
            context.load_verify_locations(cadata=read_authority(self.client_ca).decode())
            context.verify_mode = ssl.CERT_REQUIRED
        return context
