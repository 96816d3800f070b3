"""Replans, together, the intents that an outage touches and those still short from an earlier one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from controller.model.grant import Grant, Outage
from controller.model.records import IntentRecord
from controller.planning.admission import difficulty, owed_room
from controller.planning.admission.planner import Planner
from controller.planning.admission.repair import Effort, emptied, hides_a_lost_nic, in_full
from controller.service.healing import waiting
from controller.service.healing.outages import OutageCause, Urgency
from controller.service.state import status
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction, request_of
from controller.store.data_dictionary import Detail
from intents.client.healing import Impact
from intents.syntax.units import format_rate

CAPACITY_LOST = "CAPACITY_LOST"
_CAUSES_NAMED = 3


class _Needs(NamedTuple):
    # By number, the cables that it must leave, or that it should leave if that costs it nothing.
    must: dict[int, Collection[int]]
    may: dict[int, Collection[int]]
    short: set[int]
    waiting: set[int]

    @property
    def everyone(self) -> set[int]:
        return {*self.must, *self.may, *self.short}


def repair(tx: Transaction, causes: Sequence[OutageCause]) -> list[Impact]:
    """Makes `causes` the planner's outages, and books all the new grants, however long that takes."""
    needs = _survey(tx, causes)
    impacts = _book_all(tx, _plan(tx, needs, needs.everyone, in_full), needs, needs.everyone, causes)
    conclude(tx, causes, waiting.Progress(needs.waiting, {}, ()))
    return impacts


def repair_quickly(tx: Transaction, causes: Sequence[OutageCause]) -> list[Impact]:
    """As `repair`, but what would take long keeps its grant, and is left waiting for `repair_only`."""
    needs, reservations = _survey(tx, causes), tx.planner.reservations
    quick = difficulty.quick_ones(reservations, needs.must, needs.short, needs.may)
    left = needs.everyone - quick
    # A cable that is still in use would be oversold, so a booking that overfills one cannot wait on it.
    out = {cable for cause in causes if not cause.leftover for cable in cause.cables.tolist()}
    evicted = {number for number in left & needs.must.keys() if not out.issuperset(needs.must[number])}

    # Those that are owed room may be sent back to it.
    slow = left | {n for n in reservations.owed.keys() - quick if difficulty.is_hard(reservations, n)}

    def effort(number: int) -> Effort:
        return Effort.NONE if number in slow else Effort.FULL

    numbers, rivals = quick | evicted, (left & needs.must.keys()) - evicted
    grants, yielded = _plan_by_priority(tx, needs, numbers, effort, rivals)
    impacts = _book_all(tx, grants, needs, numbers | yielded, causes)
    if not slow.isdisjoint(reservations.owed):
        # It may be one of those that has to make way.
        left |= {number for number in quick if (record := tx.live(number)) and is_short(record)}
    stranded = needs.must.keys() - grants.keys()
    marks = {number: _cause(needs.must[number], causes) if number in stranded else "" for number in left}
    conclude(tx, causes, waiting.Progress(needs.waiting - left, marks, {*grants, *needs.must}))
    return impacts


def repair_only(
    tx: Transaction, causes: Sequence[OutageCause], numbers: set[int], effort: Effort
) -> waiting.Progress:
    """For these intents. Lower priorities that the outage hit make way if that helps."""
    needs, reservations = _survey(tx, causes), tx.planner.reservations
    own, rivals = numbers & needs.everyone, set()
    if own & needs.waiting and effort is not Effort.NONE:
        ahead = {record.number for record in tx.live_intents() if Detail.WENT_AHEAD in record.details}
        rivals = ahead - numbers
    slow = rivals - difficulty.quick_ones(reservations, rivals - needs.waiting)

    def effort_for(number: int) -> Effort:
        if number in numbers or effort is Effort.NONE:
            return effort
        return Effort.NONE if number in slow else Effort.FULL

    grants, yielded = _plan_by_priority(tx, needs, own, effort_for, rivals)
    _book_all(tx, grants, needs, own | yielded, causes)
    progress = waiting.Progress(numbers & needs.waiting, dict.fromkeys(yielded & slow, ""), set(grants))
    conclude(tx, causes, progress)
    return progress


def conclude(tx: Transaction, causes: Sequence[OutageCause], progress: waiting.Progress) -> None:
    """What follows the booking of a repair's grants."""
    waiting.note(tx, progress)
    release_owed_room(tx)
    for record in list(tx.live_intents()):
        if is_short(record):
            _explain(tx, record, causes)


def _end_what_is_over(tx: Transaction) -> None:
    for over in [each.number for each in tx.live_intents() if each.window.end_us <= tx.now_us]:
        tx.refresh(over)


def _survey(tx: Transaction, causes: Sequence[OutageCause]) -> _Needs:
    """Makes `causes` the planner's outages."""
    planner, outages = tx.planner, list(tx.planner.reservations.outages)
    tx.on_roll_back(lambda: planner.set_outages(outages))
    _end_what_is_over(tx)

    def hit(urgency: Urgency) -> dict[int, Collection[int]]:
        these = [cause for cause in causes if cause.urgency is urgency]
        # Cables that are gone or too slow have no cause, and one pass over the calendar finds them.
        if not these and urgency is not Urgency.NOW:
            return {}
        set_outages(planner, these)
        return {number: cables for number, cables in planner.affected(tx.now_us).items() if cables}

    must = hit(Urgency.NOW)
    may = hit(Urgency.LATER)
    for number, cables in hit(Urgency.NO_NEW_PATHS).items():
        if (record := tx.live(number)) and status.acknowledged_version(record) != tx.grant(number).version:
            # One that was running is being moved, and cannot arrive. One that never ran has lost nothing yet.
            (may if status.acknowledged_version(record) is None else must).setdefault(number, cables)
    set_outages(planner, causes)
    # Which routes the site has depends on all the outages together.
    must = dict.fromkeys(planner.outdated(tx.now_us), ()) | must
    records = list(tx.live_intents())
    short = {record.number for record in records if is_short(record)}
    return _Needs(must, may, short, {record.number for record in records if waiting.is_waiting(record)})


def _plan(
    tx: Transaction,
    needs: _Needs,
    numbers: set[int],
    effort: Callable[[int], Effort],
    yielding: Collection[int] = (),
) -> dict[int, Grant]:
    optional = numbers - needs.must.keys() - needs.short
    while numbers:
        grants = tx.planner.repair({*numbers, *yielding}, tx.now_us, effort, yielding)
        worse = {number for number in optional & grants.keys() if _is_worse(grants[number], tx.grant(number))}
        if not worse:
            return grants
        numbers, optional = numbers - worse, optional - worse
    return {}


def _plan_by_priority(
    tx: Transaction, needs: _Needs, numbers: set[int], effort: Callable[[int], Effort], rivals: set[int]
) -> tuple[dict[int, Grant], set[int]]:
    """`rivals` would have been planned with these. Also gives those of them that had to make way."""
    plan = partial(_plan, tx, needs, numbers, effort)
    grants, bookings = plan(), tx.planner.reservations.bookings
    if not rivals:
        return grants, set()

    def priority(number: int) -> int:
        return bookings[number].request.intent.priority

    def got(trial: Mapping[int, Grant], number: int) -> Grant:
        return trial.get(number) or tx.grant(number)

    def gainers(trial: Mapping[int, Grant]) -> list[int]:
        return [number for number in wanting if _is_worse(got(grants, number), got(trial, number))]

    def outranked_by(these: list[int]) -> set[int]:
        return {
            rival
            for rival in rivals
            for number in these
            if priority(rival) < priority(number) and tx.grant(rival).window.overlaps(tx.grant(number).window)
        }

    wanting = [n for n in numbers if n in needs.short or _is_worse(got(grants, n), tx.grant(n))]
    if not (lower := outranked_by(wanting)) or not (gaining := gainers(better := plan(lower))):
        return grants, set()
    taken = np.concatenate([better[number].links for number in gaining])
    in_the_way = {rival for rival in outranked_by(gaining) if np.isin(tx.grant(rival).links, taken).any()}
    if in_the_way != lower and gainers(gentler := plan(in_the_way)) == gaining:
        return gentler, in_the_way
    return better, lower


def _book_all(
    tx: Transaction,
    grants: Mapping[int, Grant],
    needs: _Needs,
    numbers: Collection[int],
    causes: Sequence[OutageCause],
) -> list[Impact]:
    """One that made way lost no cable of its own, so it is told of the others'."""
    lost = {cable for cables in needs.must.values() for cable in cables}
    return [
        _book(tx, grant, needs.must.get(n) or needs.may.get(n, () if n in needs.short else lost), causes)
        if n in numbers
        else _send_back(tx, grant)
        for n, grant in grants.items()
    ]


def replan_all(tx: Transaction, causes: Sequence[OutageCause], why: str) -> None:
    """For when no grant can be kept, nor gone back to. By priority and then age, each gets what is left."""
    _end_what_is_over(tx)
    set_outages(tx.planner, causes)
    before = {record.number: tx.grant(record.number) for record in tx.live_intents()}
    for record in list(tx.live_intents()):
        tx.restate(record, emptied(before[record.number]))
    grants = tx.planner.repair(before, tx.now_us) if before else {}
    for number, old in before.items():
        _book(tx, grants.get(number, emptied(old)).with_owed(None), (), causes, old, why)


def set_outages(planner: Planner, causes: Sequence[OutageCause]) -> None:
    planner.set_outages(
        [
            Outage(
                frozenset(() if each.leftover else each.cables.tolist()),
                each.window,
                each.leftover,
                each.routed_round,
            )
            for each in causes
        ]
    )


def is_short(record: IntentRecord) -> bool:
    return Detail.SHORTFALL in record.details


def shortfall(record: IntentRecord, grant: Grant) -> Impact:
    """For an intent that is short."""
    owed_bps, held_bps = _owed_bps(record), int(grant.held_bps[0])
    effect = "REDUCED" if held_bps < owed_bps else "UNPROTECTED"
    return Impact(record.intent.name, record.tenant, effect, owed_bps, held_bps)


def forget_if_whole(tx: Transaction, record: IntentRecord, grant: Grant) -> None:
    """Called with every grant, because an amendment can make an intent whole too."""
    if is_short(record) and (
        record.details[Detail.SHORTFALL]["revision"] != record.revision
        or (_is_whole(record, grant) and not _lacks_a_nic(tx, record, grant))
    ):
        tx.set_detail(record.number, Detail.SHORTFALL, None)
        tx.clear_condition(record.number, CAPACITY_LOST)
    elif is_short(record):
        _set_condition(tx, record, grant, record.details[Detail.SHORTFALL]["cause"])


def _book(
    tx: Transaction,
    grant: Grant,
    cables: Collection[int],
    causes: Sequence[OutageCause],
    old: Grant | None = None,
    why: str = "",
) -> Impact:
    record, old = tx.live(grant.number), old or tx.grant(grant.number)
    assert record is not None
    before_bps, after_bps = int(old.held_bps[0]), int(grant.held_bps[0])
    cause = why or _cause(cables, causes)
    lacks = _lacks_a_nic(tx, record, grant)
    if _is_worse(grant, old) or (lacks and not is_short(record)):
        known = record.details.get(Detail.SHORTFALL, {})
        lost = sorted({*known.get("cables", ()), *map(int, cables)})
        cause = _describe(lost, causes) or cause
        owed_bps = known.get("owed_bps", before_bps)
        record = status.with_detail(
            record,
            Detail.SHORTFALL,
            {"owed_bps": owed_bps, "revision": record.revision, "cables": lost, "cause": cause},
        )
        effect = "REDUCED" if after_bps < before_bps or lacks else "UNPROTECTED"
        message = (
            f"holds {format_rate(after_bps)}{' without protection' * (effect == 'UNPROTECTED')}: {cause}"
        )
    elif _is_worse(old, grant):
        effect, message = "RECOVERED", f"holds {format_rate(after_bps)} again"
    else:
        effect, message = "MOVED", f"has moved: {cause}"
    tx.book(record, grant, "REPLANNED", effect, message)
    return Impact(record.intent.name, record.tenant, effect, before_bps, after_bps)


def _send_back(tx: Transaction, grant: Grant) -> Impact:
    record, before_bps = tx.live(grant.number), int(tx.grant(grant.number).held_bps[0])
    assert record is not None
    tx.replace_grant(grant.number, grant, "MOVED", "has moved back, as another intent is owed the room")
    return Impact(record.intent.name, record.tenant, "MOVED", before_bps, int(grant.held_bps[0]))


def release_owed_room(tx: Transaction) -> None:
    """Of those on whom no short intent depends."""
    records = {number: record for number in tx.planner.reservations.owed if (record := tx.live(number))}
    short = {number for number, record in records.items() if is_short(record)}
    for number in sorted(owed_room.needless(tx.planner.reservations, short, tx.now_us)):
        tx.restate(records[number], tx.grant(number).with_owed(None))


def _explain(tx: Transaction, record: IntentRecord, causes: Sequence[OutageCause]) -> None:
    """The cause of a shortfall can change while the rate does not."""
    detail = record.details[Detail.SHORTFALL]
    present = [cause for cause in causes if cause.urgency is not Urgency.LATER]
    if not detail["cables"] or not tx.fabric.cable_present[detail["cables"]].all():
        return
    others = _describe([cable for cause in present for cable in cause.cables.tolist()], present)
    cause = _describe(detail["cables"], present) or others or "the capacity that it lost is not free"
    if cause != detail["cause"]:
        tx.set_detail(record.number, Detail.SHORTFALL, {**detail, "cause": cause})
        _set_condition(tx, record, tx.grant(record.number), cause)


def _set_condition(tx: Transaction, record: IntentRecord, grant: Grant, cause: str) -> None:
    """An elastic intent that still has its minimum, and every NIC, has what it was promised."""
    asked_bps, held_bps = record.intent.demands[0].bandwidth_bps, grant.held_bps[0]
    if held_bps < (record.intent.min_bandwidth_bps or asked_bps) or _lacks_a_nic(tx, record, grant):
        message = f"holds {format_rate(held_bps)} of {format_rate(asked_bps)}: {cause}"
        tx.set_condition(record.number, CAPACITY_LOST, message, Effect.DEGRADE)
    else:
        tx.clear_condition(record.number, CAPACITY_LOST)


def _cause(cables: Collection[int], causes: Sequence[OutageCause]) -> str:
    return _describe(cables, causes) or "the topology has changed"


def _describe(cables: Collection[int], causes: Sequence[OutageCause]) -> str:
    lost = set(cables)
    messages = list(
        dict.fromkeys(each.message for each in causes if not lost.isdisjoint(each.cables.tolist()))
    )
    more = len(messages) - _CAUSES_NAMED
    return "; ".join(messages[:_CAUSES_NAMED]) + f"; and {more} more" * (more > 0)


def _owed_bps(record: IntentRecord) -> int:
    detail: Mapping[str, int] = record.details[Detail.SHORTFALL]
    return detail["owed_bps"]


def _lacks_a_nic(tx: Transaction, record: IntentRecord, grant: Grant) -> bool:
    return hides_a_lost_nic(tx.planner.reservations, request_of(record), grant, tx.now_us)


def _is_whole(record: IntentRecord, grant: Grant) -> bool:
    return grant.held_bps[0] >= _owed_bps(record) and not (record.intent.protect and grant.protection is None)


def _is_worse(grant: Grant, other: Grant) -> bool:
    return owed_room.standing(grant) < owed_room.standing(other)
