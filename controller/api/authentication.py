"""The one place where a token becomes a Caller."""

from __future__ import annotations

import hmac

from controller.service.callers import ADMIN, Caller, Role
from intents.client.errors import PermissionDenied, Unauthenticated


class Authenticator:
    def __init__(self, admin_token: str) -> None:
        self._admin_token = admin_token.encode()

    def admit(self, authorization: str, needs: Role) -> Caller:
        """`authorization` is the header's value, `Bearer TOKEN`."""
        caller = self._identify(authorization)
        if caller.role < needs:
            raise PermissionDenied("WRONG_ROLE", f"this call needs the {needs.name.lower()} role")
        return caller

    def _identify(self, authorization: str) -> Caller:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated("NO_TOKEN", "send `authorization: Bearer TOKEN`; the token is in WEFT_HOME")
        if not hmac.compare_digest(token.strip().encode(), self._admin_token):
            raise Unauthenticated("BAD_TOKEN", "this controller does not know the token; check WEFT_HOME")
        return ADMIN
