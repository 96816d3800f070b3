"""The only way to change intents. It runs on the writer's thread or in a planner, and can be undone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.records import (
    ENDED_STATES,
    Answer,
    AuditRecord,
    Changes,
    Document,
    EventRecord,
    IntentRecord,
)
from controller.model.tags import slot_of
from controller.planning.admission.planner import Planner
from controller.service.state import status, views
from controller.service.state.cache import Documents, IntentCache
from controller.service.state.holdings import Holdings, request_of
from controller.service.state.status import Effect, IntentStatus, StoredCondition
from controller.store.data_dictionary import Detail, DocumentKind
from intents.model import Assurance, State

K = TypeVar("K")
V = TypeVar("V")

__all__ = ["NARROWED", "Booked", "Ended", "OnGrant", "Transaction", "request_of"]

NARROWED = "NARROWED"

# Called whenever an intent is given a grant, before its state is worked out.
OnGrant: TypeAlias = Callable[["Transaction", IntentRecord, Grant], None]


class Booked(NamedTuple):
    """A step that gave an intent a grant. `before` is None for a new intent."""

    before: IntentRecord | None
    record: IntentRecord
    grant: Grant
    kind: str
    reason: str
    message: str


class Ended(NamedTuple):
    """A step that ended an intent before its time."""

    before: IntentRecord
    state: State
    reason: str
    message: str


def _narrowing(old: Grant, new: Grant) -> str:
    if new.ring_only and not old.ring_only:
        return "keeps its rate, but only its ring is booked now, as another intent needs the room"
    if new.assurance is not old.assurance:
        return f"keeps its rate, but is {new.assurance} now, as another intent needs the room"
    if old.roomy and not new.roomy and len(new.links) == len(old.links):
        return "keeps its rate, but has no spare share now, as another intent needs the room"
    return "keeps its rate, on other paths, as another intent needs the room"


class Transaction:
    """Sees what is committed, and what was done earlier in the same group.

    Use `planner` only to look: `book` and `end` keep it in step with the database. A method
    that takes a number does nothing if that intent has ended, as it may have while the work was waiting.
    """

    def __init__(
        self, holdings: Holdings, cache: IntentCache, stored: Documents, on_grant: OnGrant, now_us: int
    ) -> None:
        self.holdings = holdings
        self.now_us = now_us
        self.changes = Changes()
        # What a planner hands to the writer.
        self.steps: list[Booked | Ended] = []
        self._stored = stored
        self._cache = cache
        self._on_grant = on_grant
        self._booking: int | None = None
        self._new_names: dict[tuple[str, str], int] = {}
        self._new_ids: dict[str, int] = {}
        self._undo: list[Callable[[], object]] = []

    @property
    def planner(self) -> Planner:
        return self.holdings.planner

    @property
    def fabric(self) -> Fabric:
        return self.holdings.planner.fabric

    def mark(self) -> int:
        return len(self._undo)

    def roll_back(self, mark: int = 0) -> None:
        while len(self._undo) > mark:
            self._undo.pop()()

    def on_roll_back(self, undo: Callable[[], object]) -> None:
        """For memory that is changed alongside the transaction."""
        self._undo.append(undo)

    def record(self, number: int) -> IntentRecord | None:
        """An intent that is live, or that ended in this group."""
        return self.changes.intents.get(number) or self._cache.intents.get(number)

    def live(self, number: int) -> IntentRecord | None:
        record = self.record(number)
        return record if record and record.live else None

    def live_intents(self) -> Iterator[IntentRecord]:
        records = self._cache.intents | self.changes.intents
        for number, record in self.changes.intents.items():
            if not record.live:
                del records[number]
        return iter(records.values())

    def grant(self, number: int) -> Grant:
        return self.changes.grants.get(number) or self._cache.grants[number]

    def named(self, tenant: str, name: str) -> IntentRecord | None:
        """Like `record`, and with its state up to date."""
        key = (tenant, name)
        return self._current(self._new_names.get(key) or self._cache.number_by_name.get(key))

    def identified(self, id: str) -> IntentRecord | None:
        return self._current(self._new_ids.get(id) or self._cache.number_by_id.get(id))

    def parts_of(self, job: IntentRecord) -> list[IntentRecord]:
        numbers = self.planner.reservations.link_calendar.parts_of(job.tenant, job.intent.name)
        return [part for number in numbers if (part := self.live(number))]

    def next_number(self) -> int:
        """Passes over those whose tags would be best effort's, or a live intent's."""
        number = next(reversed(self._new_ids.values()), self._cache.last_number) + 1
        while not slot_of(number) or slot_of(number) in self._cache.number_by_slot:
            number += 1
        return number

    def book(
        self, record: IntentRecord, grant: Grant, kind: str, reason: str = "", message: str = ""
    ) -> None:
        """Stores a new or changed intent with the grant that admission gave it, and emits `kind`."""
        own, *others = self.planner.widen(request_of(record), grant, self.now_us)
        for _, other in others:
            if neighbour := self.live(other.number):
                self.book_as_it_is(
                    neighbour, other, "REPLANNED", NARROWED, _narrowing(self.grant(other.number), other)
                )
        self.book_as_it_is(record, own.grant, kind, reason, message)

    def book_as_it_is(self, record: IntentRecord, grant: Grant, kind: str, reason: str, message: str) -> None:
        """As `book`, for a grant that has been widened, with its neighbours narrowed."""
        number = record.number
        old = self.live(number)
        self._note(Booked(old, record, grant, kind, reason, message))
        if old:
            old_grant = self.grant(number)
            grant = replace(grant, version=old_grant.version + 1)
            is_narrow = grant.ring_only or grant.assurance is Assurance.STATISTICAL or not grant.lanes
            was_wide = (
                Detail.WAS_WIDE in record.details
                or old_grant.promises_more_than(grant)
                or (old_grant.reserve and not grant.lanes)
            )
            record = status.with_detail(record, Detail.WAS_WIDE, True if is_narrow and was_wide else None)
            undo: Callable[[], object] = partial(self.holdings.book, old, old_grant)
        else:
            self._put(self._new_ids, record.id, number)
            self._put(self._new_names, (record.tenant, record.intent.name), number)
            undo = partial(self.holdings.release, number)
        self.holdings.book(record, grant)
        self._undo.append(undo)
        self._put(self.changes.grants, number, grant)
        record = self._store(views.with_grant_summary(record, self.fabric, grant))
        outer, self._booking = self._booking, number
        try:
            self._on_grant(self, record, grant)
        finally:
            self._booking = outer
        if old and status.is_running(old, self.now_us) and not status.has_effect(old, Effect.WITHHOLD):
            self._keep_in_force(number, old_grant)
        self._settle(number)
        self.emit(kind, number, reason, message)

    def replace_grant(self, number: int, grant: Grant, reason: str, message: str = "") -> None:
        """Moves or resizes an intent on the controller's own account. What was asked, and its etag, stay."""
        if record := self.live(number):
            self.book(record, grant, "REPLANNED", reason, message)

    def restate(self, record: IntentRecord, grant: Grant) -> None:
        """Changes what is stored and booked for a live intent, where its rules stay the same. No event."""
        if old := self.live(record.number):
            self._undo.append(partial(self.holdings.book, old, self.grant(record.number)))
            self.holdings.book(record, grant)
            self._put(self.changes.grants, record.number, grant)
            self._store(record)

    def end(self, number: int, state: State, reason: str, message: str = "") -> None:
        if state not in ENDED_STATES:
            raise ValueError(f"{state} does not end an intent")
        if record := self.live(number):
            self._note(Ended(record, state, reason, message))
            self._end(record, state, reason, message)

    def _end(self, record: IntentRecord, state: State, reason: str, message: str) -> None:
        self.holdings.release(record.number)
        self._undo.append(partial(self.holdings.book, record, self.grant(record.number)))
        self._store(status.with_conditions(replace(record, state=state, reason=reason, message=message), ()))
        self.emit("STATE_CHANGED", record.number)
        for part in self.parts_of(record):
            self._end(part, state, "JOB_ENDED", f"its job, {record.intent.name}, is {state}")

    def release_hold(self, number: int) -> None:
        """Lets an intent that was booked as HELD run."""
        if (record := self.live(number)) and record.state is State.HELD:
            self._store(replace(record, state=State.SCHEDULED))
            self._settle(number)
            self.emit("STATE_CHANGED", number)

    def set_condition(
        self, number: int, reason: str, message: str, effect: Effect, until_us: int | None = None
    ) -> None:
        if record := self.live(number):
            conditions = {each.reason: each for each in status.conditions_of(record)}
            since_us = conditions[reason].since_us if reason in conditions else self.now_us
            conditions[reason] = StoredCondition(reason, message, effect, since_us, until_us)
            self._update(record, status.with_conditions(record, conditions.values()))

    def clear_condition(self, number: int, reason: str) -> None:
        if record := self.live(number):
            kept = [each for each in status.conditions_of(record) if each.reason != reason]
            self._update(record, status.with_conditions(record, kept))

    def set_detail(self, number: int, key: Detail, value: Any) -> None:
        """Keeps JSON with an intent. None removes it."""
        if record := self.live(number):
            self._update(record, status.with_detail(record, key, value))

    def acknowledge(self, number: int, version: int) -> None:
        """Notes that every switch has this version of the grant."""
        if (record := self.live(number)) and self.grant(number).version == version:
            record = status.with_turn_noted(record, self.now_us)
            self._update(record, status.with_acknowledged(record, version))

    def refresh(self, number: int) -> None:
        """Brings an intent up to the present: it starts, expires, or loses conditions that have lapsed."""
        if not (record := self.live(number)):
            return
        conditions = status.conditions_of(record)
        kept = [each for each in conditions if each.until_us is None or each.until_us > self.now_us]
        if len(kept) < len(conditions):
            self._store(status.with_conditions(record, kept))
        state, reason, message = status.status_at(record, self.grant(number).version, self.now_us)
        if state in ENDED_STATES:
            self._end(record, state, reason, message)
        elif self._settle(number):
            self.emit("STATE_CHANGED", number)

    def emit(
        self,
        kind: str,
        number: int | None = None,
        reason: str = "",
        message: str = "",
        details: Document | None = None,
    ) -> None:
        """An event about an intent, which by default gives the reason for its state, or about the fabric."""
        sequence = self._cache.last_sequence + len(self.changes.events) + 1
        record = None if number is None else self.record(number)
        about = {"id": record.id, "name": record.intent.name} if record else {}
        event = EventRecord(
            sequence=sequence,
            time_us=self.now_us,
            kind=kind,
            tenant=record.tenant if record else "",
            number=number if record else None,
            state=record.state if record else None,
            reason=record.reason if record and not reason else reason,
            message=record.message if record and not reason else message,
            details={**(details or {}), **about},
        )
        self.changes.events.append(event)
        self._undo.append(self.changes.events.pop)

    def documents(self, kind: DocumentKind) -> dict[str, Document]:
        pending = {key: body for (each, key), body in self.changes.documents.items() if each == kind}
        stored = self._cache.documents[kind] if kind in self._cache.documents else self._stored(kind)
        return {key: body for key, body in (stored | pending).items() if body is not None}

    def document(self, kind: DocumentKind, key: str) -> Document | None:
        """Of a kind that the cache holds."""
        return self.changes.documents.get((kind, key), self._cache.documents[kind].get(key))

    def put_document(self, kind: DocumentKind, key: str, body: Document | None) -> None:
        """None deletes it."""
        self._put(self.changes.documents, (kind.value, key), body)

    def set_fabric(self, fabric: Fabric) -> None:
        """Recables. Once this is committed, a new Controller takes this one's place."""
        holdings, ports = Holdings(fabric), self.planner.ports
        for record in self.live_intents():
            holdings.book(record, self.grant(record.number))
        holdings.planner.ports.mesh, holdings.planner.ports.faults = ports.mesh, ports.faults
        holdings.planner.set_baseline(self.planner.baseline)
        self._undo.append(partial(self._use, self.holdings, self.changes.fabric))
        self._use(holdings, fabric)

    def remember(self, answer: Answer) -> None:
        self.changes.answers.append(answer)
        self._undo.append(self.changes.answers.pop)

    def next_audit_sequence(self) -> int:
        return self._cache.last_audit_sequence + len(self.changes.audit) + 1

    def audit(self, entry: AuditRecord) -> None:
        self.changes.audit.append(entry)
        self._undo.append(self.changes.audit.pop)

    def _keep_in_force(self, number: int, outgoing: Grant) -> None:
        if (record := self.live(number)) and status.has_effect(record, Effect.WITHHOLD):
            self._store(status.with_outgoing_grant(record, outgoing))

    def _use(self, holdings: Holdings, to_store: Fabric | None) -> None:
        self.holdings, self.changes.fabric = holdings, to_store

    def _note(self, step: Booked | Ended) -> None:
        self.steps.append(step)
        self._undo.append(self.steps.pop)

    def _current(self, number: int | None) -> IntentRecord | None:
        if number is None:
            return None
        self.refresh(number)
        return self.record(number)

    def _update(self, old: IntentRecord, new: IntentRecord) -> None:
        if new.details != old.details:
            self._store(new)
            # While `on_grant` runs, `book` has yet to work out the state and announce the intent.
            if new.number != self._booking:
                self.refresh(new.number)

    def _settle(self, number: int) -> bool:
        """Works out the state of an intent that goes on, and says whether it changed."""
        record = self.live(number)
        if record is None:
            return False
        # `refresh` ends it, so that the planner is released in one place.
        now_us = min(self.now_us, record.window.end_us - 1)
        if (started := status.with_turn_noted(status.with_start_noted(record, now_us), now_us)) is not record:
            record = self._store(started)
        settled = status.status_at(record, self.grant(number).version, now_us)
        if settled == IntentStatus(record.state, record.reason, record.message):
            return False
        self._store(replace(record, state=settled.state, reason=settled.reason, message=settled.message))
        return True

    def _store(self, record: IntentRecord) -> IntentRecord:
        if record.updated_us != self.now_us:
            record = replace(record, updated_us=self.now_us)
        self._put(self.changes.intents, record.number, record)
        return record

    def _put(self, mapping: dict[K, V], key: K, value: V) -> None:
        if key in mapping:
            self._undo.append(partial(mapping.__setitem__, key, mapping[key]))
        else:
            self._undo.append(partial(mapping.pop, key))
        mapping[key] = value
