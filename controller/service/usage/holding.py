"""Works out how a commit changes what intents hold. That is stored with it, so the record cannot miss one."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from controller.model.arrays import Floats
from controller.model.grant import Grant
from controller.model.occurrences import active_us
from controller.model.parts import spent_bps
from controller.model.records import Changes, IntentRecord
from controller.model.time import SECOND_US, Window
from controller.model.usage import Account, HeldChange, HeldSpan
from controller.service.state import status
from controller.service.state.cache import IntentCache
from intents.model import Among, Demand, Intent, Job, State

# Rules that take no longer than this to go in are on time.
_GRACE_US = 5 * SECOND_US


def held_changes(cache: IntentCache, changes: Changes) -> Iterator[HeldChange]:
    """Before the cache has the changes."""
    spent_before, spent_after, changed_us = _spending(cache, changes)
    for number in dict.fromkeys([*changes.intents, *spent_after]):
        old = cache.intents.get(number)
        record = changes.intents.get(number) or cache.intents[number]
        waited = old is not None and _was_kept_waiting(old, record)
        before, after = spent_before.get(number, 0), spent_after.get(number, 0)
        if record.ended_us is not None:
            yield HeldChange(account_of(record), record.ended_us, None, old is None, waited)
        elif (
            old is None
            or waited
            or number in changes.grants
            or (_is_short(old), before) != (_is_short(record), after)
        ):
            span = span_of(record, changes.grants.get(number) or cache.grants[number], after)
            if old is None or waited or span != span_of(old, cache.grants[number], before):
                at_us = changed_us.get(number, record.updated_us)
                yield HeldChange(account_of(record), at_us, span, old is None, waited)


def _spending(
    cache: IntentCache, changes: Changes
) -> tuple[dict[int, float], dict[int, float], dict[int, int]]:
    """For the parts of each job that is touched: what the job paid for, what it now does, and from when."""
    touched: defaultdict[tuple[str, str], list[IntentRecord]] = defaultdict(list)
    for record in changes.intents.values():
        touched[record.tenant, record.intent.part_of or record.intent.name].append(record)
    before: dict[int, float] = {}
    after: dict[int, float] = {}
    changed_us: dict[int, int] = {}
    for key, records in touched.items():
        parts = cache.parts_by_job.get(key, set())
        if not (parts or any(each.intent.part_of for each in records)):
            continue
        old = {n: cache.intents[n] for n in (cache.number_by_name.get(key), *parts) if n is not None}
        before |= _spent(old, cache.grants)
        spent = _spent(old | {each.number: each for each in records}, ChainMap(changes.grants, cache.grants))
        after |= spent
        changed_us |= dict.fromkeys(spent, max(each.updated_us for each in records))
    return before, after, changed_us


def _spent(family: Mapping[int, IntentRecord], grants: Mapping[int, Grant]) -> dict[int, float]:
    live = [family[number] for number in sorted(family) if family[number].live]
    job = next((each for each in live if not each.intent.part_of), None)
    spent = {each.number: 0.0 for each in live if each.intent.part_of}
    if job is None:
        return spent
    budget = _bps_by_nic(job.intent, grants[job.number])
    parts = [
        each
        for each in live
        if each is not job and max(each.window.start_us, each.created_us) >= job.window.start_us
    ]
    wanted = [
        (each.window, _bps_by_nic(each.intent, grants[each.number], len(budget))[: len(budget)])
        for each in parts
    ]
    return spent | dict(zip((each.number for each in parts), spent_bps(budget, wanted), strict=True))


def account_of(record: IntentRecord) -> Account:
    ended_as = None if record.live else record.state
    return Account(record.number, record.id, record.tenant, record.intent.name, record.ended_us, ended_as)


def span_of(record: IntentRecord, grant: Grant, paid_bps: float = 0) -> HeldSpan:
    """Over the whole of its window. `paid_bps` is what its job is charged for."""
    intent = record.intent
    bps = max(_total_bps(intent, grant) - paid_bps, 0)
    span = HeldSpan(*record.window, bps, _is_short(record))
    if intent.every_us and intent.duration_us and intent.start_us is not None:
        return span._replace(first_us=intent.start_us, every_us=intent.every_us, lasts_us=intent.duration_us)
    return span


def _total_bps(intent: Intent, grant: Grant) -> float:
    if any(map(_has_a_budget, intent.demands)):
        return float(_bps_by_nic(intent, grant).sum())
    return float(sum(sum(lane.sender_bps.tolist()) for lane in grant.lanes))


def _has_a_budget(demand: Demand) -> bool:
    """Then each of a NIC's pairs may have the whole of it, but only one at a time."""
    return isinstance(demand, Among) or (isinstance(demand, Job) and bool(demand.budget_bps))


def _bps_by_nic(intent: Intent, grant: Grant, at_least: int = 0) -> Floats:
    """Both ways of a hose count, as they do in what is delivered."""
    count = max([at_least, *(int(lane.sender_nic.max(initial=0)) + 1 for lane in grant.lanes)])
    total = np.zeros(count)
    for lane in grant.lanes:
        by_nic = np.bincount(lane.sender_nic, lane.sender_bps, count)
        if _has_a_budget(intent.demands[lane.demand]):
            by_nic = by_nic.clip(max=float(sum(grant.held_bps)))
        total += by_nic
    return total


def _is_short(record: IntentRecord) -> bool:
    return record.state is State.DEGRADED


def _was_kept_waiting(old: IntentRecord, new: IntentRecord) -> bool:
    """Whether this ends a wait for its first rules. A hold waits for its owner, and not for Weft."""
    if status.acknowledged_version(old) is not None or old.intent.hold_us is not None:
        return False
    is_over = not new.live or status.acknowledged_version(new) is not None
    return is_over and active_us(old.intent, old.window, Window(old.created_us, new.updated_us)) > _GRACE_US
