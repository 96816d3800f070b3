"""What the controller stores, and the unit in which it commits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.time import Window
from controller.model.usage import HeldChange
from intents.errors import shortened
from intents.model import Intent, State

Document: TypeAlias = Mapping[str, Any]

ENDED_STATES = frozenset({State.PREEMPTED, State.FAILED, State.EXPIRED, State.CANCELLED})
# A message may quote what a user wrote.
MAX_MESSAGE_LENGTH = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class IntentRecord:
    number: int
    id: str
    tenant: str
    # Its name is filled in.
    intent: Intent
    window: Window
    state: State
    reason: str = ""
    message: str = ""
    # Grows with each change to what was asked, and serves as the etag.
    revision: int = 1
    created_us: int
    updated_us: int
    # `controller.store.data_dictionary` lists the keys.
    details: Document = field(default_factory=dict)

    def __post_init__(self) -> None:
        _shorten_message(self)

    @property
    def live(self) -> bool:
        return self.state not in ENDED_STATES

    @property
    def ended_us(self) -> int | None:
        """An expiry may be recorded late, as after a restart, but it took effect on time."""
        return None if self.live else min(self.updated_us, self.window.end_us)


@dataclass(frozen=True, slots=True, kw_only=True)
class EventRecord:
    """The writer numbers events, without gaps, so that a watch can resume after any of them."""

    sequence: int
    time_us: int
    kind: str
    tenant: str = ""
    number: int | None = None
    state: State | None = None
    reason: str = ""
    message: str = ""
    details: Document = field(default_factory=dict)

    def __post_init__(self) -> None:
        _shorten_message(self)


def _shorten_message(record: IntentRecord | EventRecord) -> None:
    if len(record.message) > MAX_MESSAGE_LENGTH:
        object.__setattr__(record, "message", shortened(record.message, MAX_MESSAGE_LENGTH))


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """The reply to a request id. The fingerprint tells a retry from another request that reuses the id."""

    tenant: str
    request_id: str
    fingerprint: bytes
    response: bytes
    created_us: int


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRecord:
    """A call that changed something. The writer numbers entries without gaps."""

    sequence: int
    time_us: int
    actor: str
    role: str
    peer: str
    method: str
    # As it was sent. None if it was too large to keep.
    request: bytes | None
    effects: Sequence[Document]


@dataclass(frozen=True, slots=True, kw_only=True)
class Deletion:
    """The keys of rows that are past their retention. An intent's grant goes with it."""

    intents: Sequence[int] = ()
    events: Sequence[int] = ()
    audit: Sequence[int] = ()
    # By (tenant, request id).
    answers: Sequence[tuple[str, str]] = ()

    def __bool__(self) -> bool:
        return any((self.intents, self.events, self.audit, self.answers))


@dataclass(slots=True)
class Changes:
    """One transaction."""

    fabric: Fabric | None = None
    # By intent number; each replaces what was stored.
    intents: dict[int, IntentRecord] = field(default_factory=dict)
    grants: dict[int, Grant] = field(default_factory=dict)
    events: list[EventRecord] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    audit: list[AuditRecord] = field(default_factory=list)
    # By (kind, key). None deletes.
    documents: dict[tuple[str, str], Document | None] = field(default_factory=dict)
    deletions: list[Deletion] = field(default_factory=list)
    # The writer works these out from the rest.
    held: Sequence[HeldChange] = ()

    def __bool__(self) -> bool:
        return bool(self.deletions) or any(
            (self.fabric, self.intents, self.grants, self.events, self.answers, self.audit, self.documents)
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    """All that a controller needs to start."""

    fabric: Fabric | None
    # The live intents, and their grants.
    intents: dict[int, IntentRecord]
    grants: dict[int, Grant]
    last_number: int
    last_sequence: int
    last_audit_sequence: int
    # Of the last commit.
    serial: int
    # Tells that commit from one with the same serial in another history. None if it was not logged.
    mark: int | None
