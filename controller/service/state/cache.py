"""The live intents, exactly as they are committed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from controller.model.grant import Grant
from controller.model.records import Changes, Document, IntentRecord, Snapshot
from controller.model.tags import slot_of
from controller.service.access.callers import Caller
from controller.store.data_dictionary import DocumentKind
from intents.model import State

# Reads those of one kind from the database.
Documents: TypeAlias = Callable[[DocumentKind], dict[str, Document]]


# The documents that planning reads or writes.
PLANNING_DOCUMENTS = (
    DocumentKind.QUOTA,
    DocumentKind.NAMING,
    DocumentKind.DRAIN,
    DocumentKind.HEALTH,
    DocumentKind.CIRCUIT,
    DocumentKind.BASELINE,
)


class IntentCache:
    """Changes only on the event loop, and only between the writer's groups, so both can read it unlocked."""

    def __init__(self) -> None:
        self.intents: dict[int, IntentRecord] = {}
        self.grants: dict[int, Grant] = {}
        self.number_by_id: dict[str, int] = {}
        # Keyed by (tenant, name).
        self.number_by_name: dict[tuple[str, str], int] = {}
        self.number_by_slot: dict[int, int] = {}
        # Keyed by (tenant, the job's name).
        self.parts_by_job: dict[tuple[str, str], set[int]] = {}
        self.count_by_state: Counter[State] = Counter()
        self.documents: dict[str, dict[str, Document]] = {kind: {} for kind in PLANNING_DOCUMENTS}
        self.last_number = self.last_sequence = self.last_audit_sequence = 0

    @classmethod
    def of(cls, snapshot: Snapshot, documents: Documents) -> IntentCache:
        cache = cls()
        cache.apply(Changes(intents=snapshot.intents, grants=snapshot.grants))
        cache.documents = {kind: documents(kind) for kind in PLANNING_DOCUMENTS}
        cache.count_from(snapshot)
        return cache

    def count_from(self, snapshot: Snapshot) -> None:
        self.last_number, self.last_sequence = snapshot.last_number, snapshot.last_sequence
        self.last_audit_sequence = snapshot.last_audit_sequence

    def named(self, caller: Caller, tenant: str, name: str) -> IntentRecord | None:
        """By id or by name."""
        for number in (self.number_by_id.get(name), self.number_by_name.get((tenant, name))):
            if number is not None and caller.sees(self.intents[number].tenant):
                return self.intents[number]
        return None

    def everything(self) -> Changes:
        """What would fill an empty cache."""
        documents = {(kind, key): body for kind, kept in self.documents.items() for key, body in kept.items()}
        return Changes(intents=dict(self.intents), grants=dict(self.grants), documents={**documents})

    def apply(self, changes: Changes) -> None:
        # Names are freed first: one group may end an intent and give its name to another.
        for number in changes.intents:
            if old := self.intents.get(number):
                del self.number_by_id[old.id], self.number_by_name[old.tenant, old.intent.name]
                del self.number_by_slot[slot_of(number)]
                self.count_by_state[old.state] -= 1
                job = old.tenant, old.intent.part_of
                if others := self.parts_by_job.pop(job, set()) - {number}:
                    self.parts_by_job[job] = others
        self.grants.update(changes.grants)
        for number, record in changes.intents.items():
            self.last_number = max(self.last_number, number)
            if record.live:
                self.intents[number] = record
                self.number_by_id[record.id] = self.number_by_slot[slot_of(number)] = number
                self.number_by_name[record.tenant, record.intent.name] = number
                self.count_by_state[record.state] += 1
                if record.intent.part_of:
                    self.parts_by_job.setdefault((record.tenant, record.intent.part_of), set()).add(number)
            else:
                self.intents.pop(number, None)
                self.grants.pop(number, None)
        for (kind, key), body in changes.documents.items():
            if kind in self.documents:
                self.documents[kind].pop(key, None)
                if body is not None:
                    self.documents[kind][key] = body
        self.last_audit_sequence += len(changes.audit)
        if changes.events:
            self.last_sequence = changes.events[-1].sequence
