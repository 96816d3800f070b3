"""The line that keeps a view of the fabric from being taken for a guarantee."""

from __future__ import annotations

from typing import TYPE_CHECKING

from intents.answers import Enforcer

if TYPE_CHECKING:
    from intents.client import Client


def unenforced_notice(weft: Client) -> str:
    """A whole line, or nothing where bookings are enforced."""
    if weft.fabric.status().enforced_by is not Enforcer.NOBODY:
        return ""
    return "Nothing is enforced: the controller is in shadow, or has withdrawn its routes.\n"
