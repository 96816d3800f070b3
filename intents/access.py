"""Tokens, quotas and the audit log, as the client gives them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

ROLES = ("viewer", "tenant", "scheduler", "operator")
# It stands apart from the others, each of which may do all that those before it may.
AGENT_ROLE = "agent"
# Its quota is that of every tenant with none of its own.
ANY_TENANT = "*"


@dataclass(frozen=True, slots=True, kw_only=True)
class Token:
    name: str
    role: str
    # Empty unless the role is tenant.
    tenant: str
    created_us: int
    created_by: str
    expires_us: int | None
    # Empty unless the role is agent.
    host: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """None is no limit."""

    tenant: str
    max_bandwidth_bps: int | None = None
    max_duration_us: int | None = None
    max_priority: int | None = None
    # Live intents, whatever their windows.
    max_intents: int | None = None
    # In any one table of any one switch, at one time.
    max_table_entries: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditEffect:
    """An event that a call caused. One about the fabric has only a kind and a message."""

    kind: str
    tenant: str
    name: str
    id: str
    state: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditEntry:
    sequence: int
    time_us: int
    # The token's name.
    actor: str
    role: str
    peer: str
    method: str
    # As protobuf's JSON. None if it was too large to keep.
    request: Mapping[str, Any] | None
    effects: tuple[AuditEffect, ...]
