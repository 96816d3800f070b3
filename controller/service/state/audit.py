"""Puts each change down to the call that made it.

The API marks a call's context, and the writer adds an entry to any transaction of that context that changes
something. So no method can forget to, and an entry is committed with its change or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from controller.model.records import AuditRecord
from controller.service.access.callers import Caller
from controller.service.state.transaction import Transaction

T = TypeVar("T")

MAX_KEPT_REQUEST_BYTES = 64 << 10


class Call(NamedTuple):
    caller: Caller
    peer: str
    # Its full name, and its request as it was sent.
    method: str
    request: bytes


_current: ContextVar[Call | None] = ContextVar("call", default=None)


@contextmanager
def on_behalf_of(call: Call | None) -> Iterator[None]:
    """None is for what the controller does on its own account while it serves a call."""
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


def audited(work: Callable[[Transaction], T]) -> Callable[[Transaction], T]:
    if (call := _current.get()) is None:
        return work

    def work_and_entry(tx: Transaction) -> T:
        mark, known = tx.mark(), len(tx.changes.events)
        result = work(tx)
        if tx.mark() > mark:
            tx.audit(_entry(tx, call, known))
        return result

    return work_and_entry


def _entry(tx: Transaction, call: Call, known_events: int) -> AuditRecord:
    return AuditRecord(
        sequence=tx.next_audit_sequence(),
        time_us=tx.now_us,
        actor=call.caller.name,
        role=call.caller.role.name.lower(),
        peer=call.peer,
        method=call.method,
        request=call.request if len(call.request) <= MAX_KEPT_REQUEST_BYTES else None,
        effects=[
            {
                "kind": event.kind,
                "tenant": event.tenant,
                "name": event.details.get("name", ""),
                "id": event.details.get("id", ""),
                "state": event.state or "",
                "message": event.message,
            }
            for event in tx.changes.events[known_events:]
        ],
    )
