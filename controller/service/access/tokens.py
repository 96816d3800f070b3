"""Issues and revokes tokens."""

from __future__ import annotations

import re
import secrets

from controller.model.fabric import Fabric, Kind
from controller.model.records import Changes, Document
from controller.service.access.callers import ADMIN, Caller, Role
from controller.service.access.keyring import digest_of, keyring_of
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import DocumentKind
from intents.access import Token
from intents.client.errors import AlreadyExists, FailedPrecondition, NotFound
from intents.errors import InputError, did_you_mean, quoted

# So that a secret scanner knows one when it sees one.
_PREFIX = "weft_"
_NAME = re.compile(r"\w[\w.@+-]{0,127}")
_RESERVED = (ADMIN.name, "controller")


class Tokens:
    def __init__(self, writer: Writer) -> None:
        self._stored = writer.store.documents(DocumentKind.TOKEN)
        self.keyring = keyring_of(self._stored)
        writer.committed.listen(self._follow)

    def listed(self) -> list[Token]:
        return [_view(name, body) for name, body in sorted(self._stored.items())]

    def _follow(self, changes: Changes) -> None:
        if changed := {
            name: body for (kind, name), body in changes.documents.items() if kind == DocumentKind.TOKEN
        }:
            self._stored = {name: body for name, body in (self._stored | changed).items() if body}
            self.keyring = keyring_of(self._stored)


def issue(
    tx: Transaction,
    issuer: Caller,
    name: str,
    role: Role,
    tenant: str,
    lifetime_us: int | None,
    host: str = "",
) -> tuple[Token, str]:
    """The token and its secret."""
    if not _NAME.fullmatch(name):
        raise InputError("use up to 128 letters, digits and . @ + - _", field="name")
    if role is Role.TENANT and not tenant:
        raise InputError("say which tenant the token is for", field="tenant")
    if role is Role.AGENT:
        host = _agent_host(tx.fabric, host, tenant)
    elif host:
        raise InputError("only the agent role is confined to a host", field="host")
    if role is not Role.TENANT and tenant:
        cause = f"the {role.name.lower()} role sees every tenant; only the tenant role is confined to one"
        raise InputError(cause, field="tenant")
    if name.casefold() in _RESERVED:
        raise InputError(f"{name!r} is reserved", field="name")
    if name in tx.documents(DocumentKind.TOKEN):
        raise AlreadyExists(
            "NAME_TAKEN", f"a token is already named {name!r}; revoke it, or use another name"
        )
    secret = _PREFIX + secrets.token_urlsafe(32)
    body = {
        "digest": digest_of(secret),
        "role": role.name.lower(),
        "tenant": tenant,
        "created_us": tx.now_us,
        "created_by": issuer.name,
        "expires_us": None if lifetime_us is None else tx.now_us + lifetime_us,
    } | ({"host": host} if host else {})
    tx.put_document(DocumentKind.TOKEN, name, body)
    return _view(name, body), secret


def revoke(tx: Transaction, name: str) -> Token:
    if name == ADMIN.name:
        message = "the admin token is the file `token` in WEFT_HOME; delete it and restart the controller"
        raise FailedPrecondition("ADMIN_TOKEN", message)
    stored = tx.documents(DocumentKind.TOKEN)
    if name not in stored:
        called = "that" if name.startswith(_PREFIX) else repr(name)
        raise NotFound("NO_SUCH_TOKEN", f"no token is named {called}{did_you_mean(name, stored)}")
    tx.put_document(DocumentKind.TOKEN, name, None)
    return _view(name, stored[name])


def _agent_host(fabric: Fabric, name: str, tenant: str) -> str:
    if tenant:
        raise InputError("an agent's token is for a host, whoever uses it", field="tenant")
    if not name:
        raise InputError("say which host the token is for", field="host")
    host = fabric.node_by_name.get(name)
    if host is None or fabric.kind[host] != Kind.HOST:
        known = (fabric.names[each] for each in fabric.hosts.tolist())
        raise InputError(f"no host is named {quoted(name)}{did_you_mean(name, known)}", field="host")
    return fabric.names[host]


def _view(name: str, body: Document) -> Token:
    return Token(name=name, **{field: value for field, value in body.items() if field != "digest"})
