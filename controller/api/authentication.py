"""The one place where a token becomes a Caller."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from controller.api.leader import Leader
from controller.api.limits import RequestRate
from controller.model.time import Clock
from controller.service.access.callers import ADMIN, Caller, Role
from controller.service.access.keyring import Key, digest_of, keyring_of
from controller.store import Store, StoreError
from controller.store.data_dictionary import DocumentKind
from intents.client.errors import PermissionDenied, Unauthenticated
from intents.syntax.units import format_time

_COPY_EVERY_S = 1.0
# For each token. Its further requests wait with their senders.
_READS_AT_ONCE = 8


class Authenticator:
    """It compares only digests, so its timing says nothing about a secret."""

    def __init__(self, admin_token: str, leader: Leader, clock: Clock, rate: RequestRate) -> None:
        self._admin_digest = digest_of(admin_token)
        self._leader = leader
        self._clock = clock
        self._rate = rate
        self._standby_keyring: dict[str, Key] = {}
        self._reading: defaultdict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_READS_AT_ONCE)
        )

    def admit(self, authorization: str, needs: Role) -> Caller:
        """`authorization` is the header's value, `Bearer TOKEN`. It counts against the token's rate."""
        caller = self.identify(authorization)
        self._rate.spend(caller)
        if caller.role < needs or (needs is Role.AGENT and caller.role is not Role.AGENT):
            message = (
                f"this call needs the {needs.name.lower()} role, not the {caller.role.name.lower()} role"
            )
            raise PermissionDenied("WRONG_ROLE", message)
        return caller

    async def receive(
        self, authorization: str, needs: Role, read: Callable[[], Awaitable[bytes]]
    ) -> tuple[Caller, bytes]:
        """As `admit`, and only then reads the request. So one that is refused takes no memory."""
        async with self._reading[self.identify(authorization).name]:
            caller = self.admit(authorization, needs)
            raw = await read()
        self._rate.spend_bytes(caller, len(raw))
        return caller, raw

    def identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated("NO_TOKEN", "send `authorization: Bearer TOKEN`; the token is in WEFT_HOME")
        if (digest := digest_of(token.strip())) == self._admin_digest:
            return ADMIN
        leader = self._leader
        keyring = leader.controller.tokens.keyring if leader.is_leader else self._standby_keyring
        if (key := keyring.get(digest)) is None:
            # Only the leader can be sure, and this sends the client on to it.
            leader.require_lease()
            message = (
                "this controller does not know the token, or it was revoked; check WEFT_TOKEN or WEFT_HOME"
            )
            raise Unauthenticated("BAD_TOKEN", message)
        if key.expires_us is not None and key.expires_us <= self._clock():
            raise Unauthenticated("TOKEN_EXPIRED", f"the token expired at {format_time(key.expires_us)}")
        return key.caller

    async def copy_tokens(self, store: Store) -> None:
        """So that a standby can tell a monitor, which has a stored token, that it stands by."""
        while True:
            if self._leader.is_leader:
                self._standby_keyring = self._leader.controller.tokens.keyring
            else:
                with suppress(StoreError):
                    self._standby_keyring = keyring_of(
                        await asyncio.to_thread(store.documents, DocumentKind.TOKEN)
                    )
            await asyncio.sleep(_COPY_EVERY_S)
