"""Holds each tenant to its quota, and everyone to the calendar's horizon, whoever makes the call.

An intent counts at the rate that it asked for, since one that holds less may grow back. A change that asks
for no more than before always passes, so that a tenant can shrink towards a quota that was lowered.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import accumulate

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal
from controller.model.records import Changes, IntentRecord
from controller.model.time import FOREVER_US, Window
from controller.model.traffic import Budget, OneWayHose, expand
from controller.service.access.callers import Caller
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction, request_of
from intents.access import ANY_TENANT, Quota
from intents.client.errors import NotFound
from intents.errors import InputError, did_you_mean
from intents.model import Intent
from intents.syntax.units import format_duration, format_rate, format_time
from intents.validation import groups_of

_DOCUMENTS = "quota"
_MOST_STARTS = 20

# A window, and the rate that counts in it.
_Use = tuple[Window, int]


class Quotas:
    def __init__(self, controller: Controller) -> None:
        self._horizon_us = controller.settings.horizon_us
        stored = controller.store.documents(_DOCUMENTS)
        self._quotas = {tenant: Quota(**body) for tenant, body in stored.items()}
        # By number: what was last measured under it, and its rate.
        self._rates: dict[int, tuple[Intent, int]] = {}
        controller.writer.committed.listen(self._follow)
        controller.admission.checks.append(self._check)
        controller.admission.reviews.append(self._review)

    def listed(self, tenant: str | None) -> list[Quota]:
        if tenant is None:
            return [quota for _, quota in sorted(self._quotas.items())]
        quota = self._quotas.get(tenant) or self._quotas.get(ANY_TENANT)
        return [quota] if quota else []

    def has_room_for(self, tx: Transaction, record: IntentRecord) -> bool:
        """For a window that the controller lengthens on its own account."""
        if (quota := self._quota(tx, record)) is None or quota.max_bandwidth_bps is None:
            return True
        window = Window(max(record.window.start_us, tx.now_us), record.window.end_us)
        used_bps = _peak(self._others(tx, record), window)
        return used_bps + self._rate(tx.fabric, record) <= quota.max_bandwidth_bps

    def _follow(self, changes: Changes) -> None:
        self._quotas = self._after(changes)
        for number, record in changes.intents.items():
            if not record.live:
                self._rates.pop(number, None)

    def _after(self, changes: Changes) -> dict[str, Quota]:
        changed = {
            tenant: Quota(**body) if body else None
            for (kind, tenant), body in changes.documents.items()
            if kind == _DOCUMENTS
        }
        return (
            {key: each for key, each in (self._quotas | changed).items() if each} if changed else self._quotas
        )

    def _quota(self, tx: Transaction, record: IntentRecord) -> Quota | None:
        quotas = self._after(tx.changes)
        quota = quotas.get(record.tenant) or quotas.get(ANY_TENANT)
        return None if quota is None or self._asks_no_more(tx, record) else quota

    def _asks_no_more(self, tx: Transaction, record: IntentRecord) -> bool:
        if (old := tx.live(record.number)) is None or record.window.end_us > old.window.end_us:
            return False
        return record.intent.groups == old.intent.groups and all(
            now.bandwidth_bps <= then.bandwidth_bps and list(groups_of(now)) == list(groups_of(then))
            for now, then in zip(record.intent.demands, old.intent.demands, strict=True)
        )

    def _check(self, tx: Transaction, caller: Caller, record: IntentRecord) -> Refusal | None:
        start_us, end_us = record.window
        last_us, horizon_us = end_us if end_us < FOREVER_US else start_us, tx.now_us + self._horizon_us
        if last_us > horizon_us and not self._asks_no_more(tx, record):
            message = f"the calendar reaches only to {format_time(horizon_us - horizon_us % 10**6)}"
            return Refusal(reason="BEYOND_HORIZON", message=message)
        if (quota := self._quota(tx, record)) is None:
            return None
        whose = f"the tenant {record.tenant!r} may"
        if quota.max_priority is not None and record.intent.priority > quota.max_priority:
            message = f"{whose} use priorities up to {quota.max_priority}, not {record.intent.priority}"
            return Refusal(reason="PRIORITY_QUOTA", message=message)
        if quota.max_duration_us is not None and end_us - start_us > quota.max_duration_us:
            asked = format_duration(end_us - start_us) if end_us < FOREVER_US else "until cancelled"
            message = f"{whose} book for at most {format_duration(quota.max_duration_us)}, not {asked}"
            return Refusal(reason="DURATION_QUOTA", message=message)
        return None

    def _review(
        self, tx: Transaction, caller: Caller, record: IntentRecord, outcome: Grant | Refusal
    ) -> Grant | Refusal:
        """After planning, so that what preemption frees counts as free, and offers suit the fabric too."""
        if (quota := self._quota(tx, record)) is None or (most_bps := quota.max_bandwidth_bps) is None:
            return outcome
        others = self._others(tx, record)
        start_us, end_us = outcome.window if isinstance(outcome, Grant) else record.window
        window, rate_bps = Window(max(start_us, tx.now_us), end_us), self._rate(tx.fabric, record)
        used_bps = _peak(others, window)
        if used_bps + rate_bps <= most_bps:
            if isinstance(outcome, Grant) or outcome.earliest_start_us is None:
                return outcome
            start = _earliest(tx, record, others, most_bps - rate_bps, outcome.earliest_start_us)
            return replace(outcome, earliest_start_us=start)

        offer_bps = record.intent.demands[0].bandwidth_bps * max(most_bps - used_bps, 0) // max(rate_bps, 1)
        if isinstance(outcome, Refusal):
            offer_bps = min(offer_bps, outcome.max_bandwidth_bps)
        elif record.intent.min_bandwidth_bps is not None and offer_bps < record.intent.min_bandwidth_bps:
            offer_bps = 0
        return Refusal(
            reason="RATE_QUOTA",
            message=f"the tenant {record.tenant!r} may hold {format_rate(most_bps)} at a time; it has "
            f"{format_rate(used_bps)} booked then, and this counts as {format_rate(rate_bps)}",
            max_bandwidth_bps=offer_bps,
            earliest_start_us=_earliest(tx, record, others, most_bps - rate_bps, window.start_us),
        )

    def _others(self, tx: Transaction, record: IntentRecord) -> list[_Use]:
        return [
            (each.window, self._rate(tx.fabric, each))
            for each in tx.live_intents()
            if each.tenant == record.tenant and each.number != record.number
        ]

    def _rate(self, fabric: Fabric, record: IntentRecord) -> int:
        known = self._rates.get(record.number)
        if known is None or known[0] is not record.intent:
            known = self._rates[record.number] = record.intent, _counted_bps(fabric, record.intent)
        return known[1]


def put(tx: Transaction, quota: Quota) -> None:
    if not quota.tenant:
        raise InputError(f"name a tenant, or {ANY_TENANT} for each that has no quota", field="tenant")
    if quota.max_bandwidth_bps is not None and quota.max_bandwidth_bps < 0:
        raise InputError("must not be negative", field="max_bandwidth_bps")
    if quota.max_duration_us is not None and quota.max_duration_us <= 0:
        raise InputError("must be longer than zero", field="max_duration")
    tx.put_document(_DOCUMENTS, quota.tenant, asdict(quota))


def delete(tx: Transaction, tenant: str) -> Quota:
    if tenant not in (stored := tx.documents(_DOCUMENTS)):
        raise NotFound("NO_SUCH_QUOTA", f"the tenant {tenant!r} has no quota{did_you_mean(tenant, stored)}")
    tx.put_document(_DOCUMENTS, tenant, None)
    return Quota(**stored[tenant])


def _counted_bps(fabric: Fabric, intent: Intent) -> int:
    """What all of its NICs send, except that the two directions of a hose count once."""
    total, hoses = 0, set()
    for piece in expand(fabric, intent):
        if isinstance(piece, Budget):
            total += piece.bps * len(piece.nics)
        elif not isinstance(piece, OneWayHose):
            # Python's integers, since the sum may not fit NumPy's.
            total += sum(np.asarray(piece.bps).tolist())
        elif (ends := (piece.demand, *sorted((piece.senders[0], piece.receivers[0])))) not in hoses:
            hoses.add(ends)
            total += piece.bps
    return total


def _peak(uses: Iterable[_Use], window: Window) -> int:
    steps = sorted(
        step
        for used, bps in uses
        if used.overlaps(window)
        for step in ((used.start_us, bps), (used.end_us, -bps))
    )
    return max(accumulate(bps for _, bps in steps), default=0)


def _earliest(
    tx: Transaction, record: IntentRecord, others: list[_Use], room_bps: int, start_us: int
) -> int | None:
    """The first start from `start_us` at which the others hold at most `room_bps`, and it is admitted."""
    # An amendment cannot move a start.
    if room_bps < 0 or tx.live(record.number):
        return None
    asked, ends = record.window, sorted({used.end_us for used, _ in others} - {FOREVER_US})

    def window_at(at_us: int) -> Window:
        return Window(
            at_us, FOREVER_US if asked.end_us == FOREVER_US else at_us + asked.end_us - asked.start_us
        )

    for _ in range(_MOST_STARTS):
        starts = (start_us, *(end_us for end_us in ends if end_us > start_us))
        fit = next((each for each in starts if _peak(others, window_at(each)) <= room_bps), None)
        if fit is None:
            return None
        moved = replace(record, intent=replace(record.intent, start_us=fit), window=window_at(fit))
        outcome = tx.planner.decide(request_of(moved), tx.now_us)
        if isinstance(outcome, Grant):
            return fit
        if outcome.earliest_start_us is None:
            return None
        start_us = outcome.earliest_start_us
    return None


def register(controller: Controller) -> Quotas:
    return Quotas(controller)
