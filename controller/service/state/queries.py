"""Finding the intent that a caller means."""

from __future__ import annotations

import asyncio

from controller.model.records import IntentRecord
from controller.service.access.callers import Caller
from controller.service.state.cache import IntentCache
from controller.store import Store
from intents.client.errors import NotFound
from intents.errors import InputError, did_you_mean, shortened
from intents.validation import MAX_NAME_LENGTH

_MOST_COMPARED = 1000


async def find(cache: IntentCache, store: Store, caller: Caller, tenant: str, name: str) -> IntentRecord:
    """By id or by name: the live intent, or else the last one with that name."""
    live = cache.named(caller, tenant, name)
    return live or await asyncio.to_thread(find_ended, store, caller, tenant, name)


def find_ended(store: Store, caller: Caller, tenant: str, name: str) -> IntentRecord:
    if (record := find_stored(store, caller, tenant, name)) is None:
        hint = _hint(store, caller, tenant, name) if len(name) <= MAX_NAME_LENGTH else ""
        raise NotFound("NO_SUCH_INTENT", f"no intent is named {shortened(name, MAX_NAME_LENGTH)!r}{hint}")
    return record


def find_stored(store: Store, caller: Caller, tenant: str, name: str) -> IntentRecord | None:
    check_name(name)
    if len(name) > MAX_NAME_LENGTH:
        return None
    record = store.find_intent(id=name)
    if record is None or not caller.sees(record.tenant):
        record = store.find_intent(name=name, tenant=tenant)
    return record


def check_name(name: str) -> None:
    if not name or "\0" in name:
        raise InputError("give an intent's name or id", field="name")


def _hint(store: Store, caller: Caller, tenant: str, name: str) -> str:
    if (elsewhere := store.find_intent(name=name)) and caller.sees(elsewhere.tenant):
        return f" in the tenant {tenant!r}; the tenant {elsewhere.tenant!r} has one, with id {elsewhere.id}"
    return did_you_mean(name, store.live_names(tenant, _MOST_COMPARED))
