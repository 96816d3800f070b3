"""One authenticated HTTP request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from controller.model.time import FOREVER_US
from controller.service.access.callers import Caller, Role
from controller.service.controller import Controller
from intents.client.errors import PermissionDenied
from intents.errors import InputError

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Visit:
    controller: Controller
    caller: Caller
    query: Mapping[str, str]

    @property
    def sees_all_traffic(self) -> bool:
        return self.caller.role is not Role.TENANT

    def require_all_traffic(self) -> None:
        if not self.sees_all_traffic:
            raise PermissionDenied("WRONG_TENANT", "a tenant's token sees only its own intents' traffic")

    def integer(self, name: str, default: int, least: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (len(text) < 20 and text.removeprefix("-").isdecimal() and least <= int(text) <= most):
            raise InputError(f"must be a whole number from {least} to {most}", field=name)
        return int(text)


def milliseconds(instant_us: int | None) -> int | None:
    """As a browser counts time. None for never."""
    return None if instant_us is None or instant_us >= FOREVER_US else instant_us // 1000
