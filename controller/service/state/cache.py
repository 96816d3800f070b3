"""The live intents, exactly as they are committed."""

from __future__ import annotations

from collections import Counter

from controller.model.grant import Grant
from controller.model.records import Changes, IntentRecord, Snapshot
from controller.model.tags import slot_of
from intents.model import State


class IntentCache:
    """Changes only on the event loop, and only between the writer's groups, so both can read it unlocked."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.intents: dict[int, IntentRecord] = {}
        self.grants: dict[int, Grant] = {}
        self.number_by_id: dict[str, int] = {}
        # Keyed by (tenant, name).
        self.number_by_name: dict[tuple[str, str], int] = {}
        self.number_by_slot: dict[int, int] = {}
        self.count_by_state: Counter[State] = Counter()
        self.last_number = snapshot.last_number
        self.last_sequence = snapshot.last_sequence
        self.last_audit_sequence = snapshot.last_audit_sequence
        self.apply(Changes(intents=snapshot.intents, grants=snapshot.grants))

    def apply(self, changes: Changes) -> None:
        # Names are freed first: one group may end an intent and give its name to another.
        for number in changes.intents:
            if old := self.intents.get(number):
                del self.number_by_id[old.id], self.number_by_name[old.tenant, old.intent.name]
                del self.number_by_slot[slot_of(number)]
                self.count_by_state[old.state] -= 1
        self.grants.update(changes.grants)
        for number, record in changes.intents.items():
            self.last_number = max(self.last_number, number)
            if record.live:
                self.intents[number] = record
                self.number_by_id[record.id] = self.number_by_slot[slot_of(number)] = number
                self.number_by_name[record.tenant, record.intent.name] = number
                self.count_by_state[record.state] += 1
            else:
                self.intents.pop(number, None)
                self.grants.pop(number, None)
        self.last_audit_sequence += len(changes.audit)
        if changes.events:
            self.last_sequence = changes.events[-1].sequence
