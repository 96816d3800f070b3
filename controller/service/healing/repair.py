"""Replans, together, the intents that an outage touches and those still short from an earlier one."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from controller.model.grant import Grant, Outage
from controller.model.records import IntentRecord
from controller.planning.admission import owed_room
from controller.planning.admission.planner import Planner
from controller.planning.admission.repair import hides_a_lost_nic
from controller.service.healing.outages import OutageCause, Urgency
from controller.service.state import status
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction, request_of
from controller.store.data_dictionary import Detail
from intents.client.healing import Impact
from intents.syntax.units import format_rate

CAPACITY_LOST = "CAPACITY_LOST"
_CAUSES_NAMED = 3


def repair(tx: Transaction, causes: Sequence[OutageCause], short: set[int] | None = None) -> list[Impact]:
    """Makes `causes` the planner's outages, and books the new grants.

    It tries again for all the intents that are short, or only for those in `short`.
    """
    planner, outages = tx.planner, list(tx.planner.reservations.outages)
    tx.on_roll_back(lambda: planner.set_outages(outages))
    for over in [each.number for each in tx.live_intents() if each.window.end_us <= tx.now_us]:
        tx.refresh(over)

    def hit(*urgencies: Urgency) -> dict[int, Collection[int]]:
        set_outages(planner, [cause for cause in causes if cause.urgency in urgencies])
        return dict(planner.affected(tx.now_us))

    must = hit(Urgency.NOW)
    may = hit(Urgency.LATER)
    for number, cables in hit(Urgency.NO_NEW_PATHS).items():
        if (record := tx.live(number)) and status.acknowledged_version(record) != tx.grant(number).version:
            # One that was running is being moved, and cannot arrive. One that never ran has lost nothing yet.
            (may if status.acknowledged_version(record) is None else must).setdefault(number, cables)
    set_outages(planner, causes)

    all_short = {record.number for record in tx.live_intents() if is_short(record)}
    optional = may.keys() - must.keys() - all_short
    short = all_short if short is None else all_short & short
    while True:
        numbers = {*must, *short, *optional}
        grants = planner.repair(numbers, tx.now_us) if numbers else {}
        worse = {number for number in optional & grants.keys() if _is_worse(grants[number], tx.grant(number))}
        if not worse:
            break
        optional -= worse
    impacts = [
        _book(tx, grant, must.get(number) or may.get(number, ()), causes)
        if number in numbers
        else _send_back(tx, grant)
        for number, grant in grants.items()
    ]
    release_owed_room(tx)
    for record in list(tx.live_intents()):
        if is_short(record):
            _explain(tx, record, causes)
    return impacts


def set_outages(planner: Planner, causes: Sequence[OutageCause]) -> None:
    planner.set_outages(
        [
            Outage(frozenset(() if each.leftover else each.cables.tolist()), each.window, each.leftover)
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


def _book(tx: Transaction, grant: Grant, cables: Collection[int], causes: Sequence[OutageCause]) -> Impact:
    number, record, old = grant.number, tx.live(grant.number), tx.grant(grant.number)
    assert record is not None
    before_bps, after_bps = int(old.held_bps[0]), int(grant.held_bps[0])
    cause = _describe(cables, causes) or "the topology has changed"
    lacks = _lacks_a_nic(tx, record, grant)
    if _is_worse(grant, old) or (lacks and not is_short(record)):
        known = record.details.get(Detail.SHORTFALL, {})
        lost = sorted({*known.get("cables", ()), *map(int, cables)})
        cause = _describe(lost, causes) or cause
        owed_bps = known.get("owed_bps", before_bps)
        tx.set_detail(
            number,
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
    tx.replace_grant(number, grant, effect, message)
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
