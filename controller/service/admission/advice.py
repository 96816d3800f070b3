"""Answers that come from trying a booking and undoing it, so that every real check applies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.resolve import make_request, resolve_ranks
from controller.model.time import FOREVER_US
from controller.planning.placement import proposals as placement
from controller.planning.placement.request import avoided_hosts, blame, open_group, vacancy_of
from controller.service.access.callers import Caller
from controller.service.admission.bookings import Admission
from controller.service.admission.preemption import MADE_ROOM
from controller.service.state.transaction import Transaction
from intents.advice import Opening, Placement, Preview, Victim
from intents.answers import Decision
from intents.errors import InputError
from intents.model import Intent

MAX_CANDIDATES = 64


@dataclass(frozen=True, slots=True)
class Adviser:
    admission: Admission
    tx: Transaction
    caller: Caller
    tenant: str

    def place(
        self, intent: Intent, group: str, free: str, size: int, avoid: Sequence[str]
    ) -> list[Placement]:
        tx = self.tx
        window = make_request(0, intent, tx.now_us).window
        group, avoided = open_group(tx.fabric, intent, group), avoided_hosts(tx.fabric, avoid)
        vacancy = vacancy_of(tx.fabric, intent, group, free, size, avoided)
        grants = [tx.grant(each.number) for each in tx.live_intents() if each.window.overlaps(window)]
        proposals = placement.propose(tx.fabric, vacancy, grants)
        return sorted((self._judge(intent, group, hosts, avoided) for hosts in proposals), key=_merit)

    def rank(
        self, intent: Intent, group: str, candidates: Sequence[str], avoid: Sequence[str]
    ) -> list[Placement]:
        if len(candidates) > MAX_CANDIDATES:
            raise InputError(f"give at most {MAX_CANDIDATES}", field="candidates")
        fabric = self.tx.fabric
        make_request(0, intent, self.tx.now_us)
        group, avoided = open_group(fabric, intent, group), avoided_hosts(fabric, avoid)
        judged = []
        for index, candidate in enumerate(candidates):
            with blame(f"candidates[{index}]"):
                hosts = resolve_ranks(fabric, candidate, intent.groups).tolist()
                judged.append(replace(self._judge(intent, group, hosts, avoided), candidate=index))
        return sorted(judged, key=_merit)

    def window(self, intent: Intent) -> Opening:
        asked = make_request(0, intent, self.tx.now_us).window
        with self._trial(intent) as decision:
            start_us = decision.booking.start_us if decision.booking else decision.earliest_start_us
        end_us = None
        if decision.booking:
            end_us = decision.booking.end_us
        elif start_us is not None and asked.end_us < FOREVER_US:
            end_us = start_us + (intent.duration_us or asked.end_us - asked.start_us)
        return Opening(start_us, end_us, _unbooked(decision, intent))

    def preview(self, intent: Intent) -> Preview:
        tx = self.tx
        known = len(tx.changes.events)
        with self._trial(replace(intent, preempt=True)) as decision:
            victims = []
            for event in tx.changes.events[known:]:
                record = tx.record(event.number or 0)
                if record and event.reason in ("PREEMPTED", MADE_ROOM):
                    cut_us = record.window.end_us if record.live else tx.now_us
                    victims.append(
                        Victim(
                            id=record.id,
                            name=record.intent.name,
                            tenant=record.tenant,
                            priority=record.intent.priority,
                            preempt_us=None if event.reason == MADE_ROOM else cut_us,
                            held_bps=int(tx.grant(record.number).held_bps[0]),
                        )
                    )
        start_us = decision.booking.start_us if decision.booking else None
        return Preview(_unbooked(decision, intent), start_us, tuple(victims))

    def _judge(self, intent: Intent, group: str, hosts: list[int], avoided: Ints) -> Placement:
        tx = self.tx
        there = replace(placement.placed(tx.fabric, intent, group, hosts), preempt=False)
        number = tx.next_number()
        with self._trial(there) as decision:
            booking = decision.booking
            return Placement(
                hosts=there.groups[group],
                decision=_unbooked(decision, intent),
                bandwidth_bps=booking.held_bps[0] if booking else decision.max_bandwidth_bps,
                fabric_load_bps=placement.fabric_load_bps(tx.fabric, tx.grant(number)) if booking else 0,
                avoided_hosts=int(np.isin(hosts, avoided).sum()),
            )

    @contextmanager
    def _trial(self, intent: Intent) -> Iterator[Decision]:
        mark = self.tx.mark()
        try:
            yield self.admission.create(self.tx, self.caller, self.tenant, replace(intent, name=""))
        finally:
            self.tx.roll_back(mark)


def _unbooked(decision: Decision, intent: Intent) -> Decision:
    return replace(decision, name=intent.name, booking=None)


def _merit(each: Placement) -> tuple[bool, int, int, int]:
    return not each.decision.admitted, each.avoided_hosts, -each.bandwidth_bps, each.fabric_load_bps
