"""Who is asking, and whose intents they may see and change."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from controller.model.fabric import MAX_TENANT_LENGTH
from intents.client.errors import PermissionDenied
from intents.errors import InputError

DEFAULT_TENANT = "default"


class Role(IntEnum):
    """Each role may make the calls of those below it, except that an agent's are for agents alone."""

    AGENT = 0
    VIEWER = 1
    TENANT = 2
    SCHEDULER = 3
    OPERATOR = 4


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    tenant: str
    role: Role
    # For an agent.
    host: str = ""

    def sees(self, tenant: str) -> bool:
        return self.role is not Role.TENANT or tenant == self.tenant

    def acting_for(self, tenant: str) -> str:
        """The tenant that a request is about, given the one that it names, if any."""
        if len(tenant) > MAX_TENANT_LENGTH or not tenant.isprintable() or tenant != tenant.strip():
            cause = f"use at most {MAX_TENANT_LENGTH} printable characters, with no space at either end"
            raise InputError(cause, field="tenant")
        if tenant and not self.sees(tenant):
            raise PermissionDenied("WRONG_TENANT", f"this token is only for the tenant {self.tenant!r}")
        return tenant or self.tenant

    def scope(self, tenant: str) -> str | None:
        """The tenant to which a listing is confined, or None for all of them."""
        return self.acting_for(tenant) if tenant or self.role is Role.TENANT else None


ADMIN = Caller("admin", DEFAULT_TENANT, Role.OPERATOR)
