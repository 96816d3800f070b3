"""Creating, amending and cancelling, inside a transaction. The admission policy decides each grant."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from controller.model.grant import Grant, Refusal
from controller.model.parts import job_refused, part_request, window_in
from controller.model.percentages import with_rates
from controller.model.records import IntentRecord
from controller.model.substitution import substituted, substitutes
from controller.planning.admission import admission_control
from controller.planning.admission.admission_control import AdmissionPlan
from controller.planning.admission.usage import counted_bps
from controller.service.access.callers import Caller
from controller.service.admission import preemption, quotas
from controller.service.admission.amendment import Amendment, amended
from controller.service.state import status, views
from controller.service.state.transaction import Transaction, request_of
from controller.store.data_dictionary import Detail, DocumentKind
from intents.answers import Decision, Enforcer
from intents.client.errors import Aborted, AlreadyExists, FailedPrecondition
from intents.errors import InputError, WeftError
from intents.model import Intent, State
from intents.rates import rescale
from intents.wire.batches import within_batch

# The answer, and the plan that was carried out, if any.
Verdict: TypeAlias = tuple[Decision, AdmissionPlan | None]

MAX_BATCH = 10_000
HIDDEN_BLOCKER = "(another tenant's intent)"


class NotLive(WeftError):
    """No live intent has that name. Only the database knows whether one ever had, and it is slow to ask."""


class NeedsPlanner(Exception):
    """It is not simply admitted, so it takes a planner to find its room or to make it an offer."""


class Admission:
    """It has no state, so it can be sent to a planner."""

    def __init__(self, horizon_us: int, enforced_by: Enforcer) -> None:
        self._horizon_us = horizon_us
        self._enforced_by = enforced_by

    def plan(self, tx: Transaction, caller: Caller | None, record: IntentRecord) -> AdmissionPlan | Refusal:
        """Changes nothing. Only a caller's request may disturb other intents."""
        return admission_control.admit(
            tx.planner,
            request_of(record),
            tx.now_us,
            holders=partial(preemption.holders, tx, caller) if caller else None,
            allowance=quotas.allowance(tx, record.tenant),
            horizon_us=self._horizon_us,
        )

    def replan(self, tx: Transaction, record: IntentRecord) -> Grant | Refusal:
        """How the controller asks for a grant on its own account. The checks are the same."""
        plan = self.plan(tx, None, record)
        return plan if isinstance(plan, Refusal) else plan.grant

    def create(self, tx: Transaction, caller: Caller, tenant: str, intent: Intent) -> Decision:
        return self.create_with_plan(tx, caller, tenant, intent)[0]

    def create_at_once(self, tx: Transaction, tenant: str, intent: Intent) -> Decision:
        """As `create`, for an intent that `is_small`, in a bounded time. Raises NeedsPlanner or NewShape."""
        record = _counted(tx, _new_record(tx, tenant, intent))
        grant = admission_control.admit_at_once(
            tx.planner,
            request_of(record),
            tx.now_us,
            allowance=quotas.allowance(tx, tenant),
            horizon_us=self._horizon_us,
        )
        if grant is None:
            raise NeedsPlanner
        tx.book_as_it_is(record, grant, "CREATED", "", "")
        return self._admitted(tx, record)

    def create_with_plan(self, tx: Transaction, caller: Caller, tenant: str, intent: Intent) -> Verdict:
        record = _new_record(tx, tenant, intent)
        decision, plan = self._admit(tx, caller, record, "CREATED")
        wants_max = intent.demands[0].percent == 100 and intent.min_bandwidth_bps is not None
        if wants_max and decision.reason == "RATE_QUOTA" and decision.max_bandwidth_bps:
            within_quota = replace(record, intent=rescale(record.intent, decision.max_bandwidth_bps))
            return self._admit(tx, caller, within_quota, "CREATED")
        return decision, plan

    def create_batch(
        self, tx: Transaction, caller: Caller, tenant: str, intents: Sequence[Intent], allow_partial: bool
    ) -> list[Decision]:
        check_batch_size(len(intents))
        mark, names, decisions = tx.mark(), set(), []
        refused_names = set()
        for index, intent in enumerate(intents):
            with within_batch(index):
                if intent.name and intent.name in names:
                    raise InputError(f"two intents in the batch are named {intent.name!r}", field="name")
                names.add(intent.name)
                if intent.part_of in refused_names:
                    decision = views.decision_of(
                        tx.fabric, intent.name, job_refused(intent), (), self._enforced_by
                    )
                else:
                    decision = self.create(tx, caller, tenant, intent)
                decisions.append(decision)
                if decision.name and not decision.admitted:
                    refused_names.add(decision.name)
        refused = next((decision for decision in decisions if not decision.admitted), None)
        if refused is None or allow_partial:
            return decisions
        tx.roll_back(mark)
        return [_withdrawn(decision, refused) for decision in decisions]

    def amend(
        self, tx: Transaction, caller: Caller, tenant: str, name: str, amendment: Amendment, etag: str = ""
    ) -> Decision:
        record = target(tx, caller, tenant, name, etag)
        if not record.live:
            raise too_late_to_amend(record)
        changed, mark = amended(record, amendment, tx.now_us), tx.mark()
        if job := _job_of(tx, record.tenant, record.intent):
            changed = replace(changed, window=window_in(job.window, changed.intent, changed.window.start_us))
        decision = self._admit(tx, caller, changed, "AMENDED")[0]
        hosts = (
            substitutes(tx.fabric, record.intent, amendment.replacements) if amendment.replacements else {}
        )
        for part in tx.parts_of(record) if decision.admitted else ():
            if refusal := self._follow(tx, caller, part.number, changed, hosts):
                tx.roll_back(mark)
                message = f"its part {refusal.name} could not follow it: {refusal.message}"
                return replace(
                    refusal, name=decision.name, message=message, max_bandwidth_bps=0, earliest_start_us=None
                )
        return decision

    def cancel(self, tx: Transaction, caller: Caller, tenant: str, name: str, etag: str = "") -> IntentRecord:
        record = target(tx, caller, tenant, name, etag)
        tx.end(record.number, State.CANCELLED, "CANCELLED", f"cancelled by {caller.name}")
        return tx.record(record.number) or record

    def _follow(
        self, tx: Transaction, caller: Caller, number: int, job: IntentRecord, hosts: dict[int, int]
    ) -> Decision | None:
        """Gives a part its job's new end and new hosts, or returns the refusal."""
        if (part := tx.live(number)) is None:
            return None
        intent = substituted(tx.fabric, part.intent, hosts) if hosts else part.intent
        window = window_in(job.window, intent, part.window.start_us)
        if window.end_us <= max(window.start_us, tx.now_us):
            tx.end(
                number, State.CANCELLED, "JOB_ENDED", f"its job, {job.intent.name}, now ends before it starts"
            )
        elif (intent, window) != (part.intent, part.window):
            part = replace(part, intent=intent, window=window, revision=part.revision + 1)
            if not (decision := self._admit(tx, caller, part, "AMENDED")[0]).admitted:
                return decision
        return None

    def _admit(self, tx: Transaction, caller: Caller, record: IntentRecord, kind: str) -> Verdict:
        record = _counted(tx, record)
        plan, name = self.plan(tx, caller, record), record.intent.name
        if isinstance(plan, Refusal):
            blockers = [_name_for(caller, record, each) for n in plan.blockers if (each := tx.record(n))]
            return views.decision_of(tx.fabric, name, plan, dict.fromkeys(blockers), self._enforced_by), None
        displaced = tuple(preemption.fates(tx, plan))
        preemption.make_room(tx, plan, record)
        # The plan may put off the start, to give notice to those in the way.
        if plan.grant.window.start_us > max(record.window.start_us, tx.now_us):
            record = replace(record, window=plan.grant.window)
        tx.book(record, plan.grant, kind)
        return replace(self._admitted(tx, record), displaced=displaced), plan

    def _admitted(self, tx: Transaction, record: IntentRecord) -> Decision:
        booking = views.booking_of(tx.changes.intents[record.number], self._enforced_by)
        grant = tx.grant(record.number)
        return views.decision_of(tx.fabric, record.intent.name, grant, (), self._enforced_by, booking)


def check_batch_size(count: int) -> None:
    if not 1 <= count <= MAX_BATCH:
        raise InputError(f"a batch has from 1 to {MAX_BATCH:,} intents", field="intents")


def target(tx: Transaction, caller: Caller, tenant: str, name: str, etag: str = "") -> IntentRecord:
    """The intent that a request to change one names by its id or its name. It may have just ended."""
    record = tx.identified(name)
    if record is None or not caller.sees(record.tenant):
        record = tx.named(tenant, name)
    if record is None:
        raise NotLive
    check_etag(record, etag)
    return record


def check_etag(record: IntentRecord, etag: str) -> None:
    if etag and etag != views.etag_of(record):
        raise Aborted("STALE_ETAG", f"{record.intent.name} has changed since it was read; read it again")


def too_late_to_amend(record: IntentRecord) -> FailedPrecondition:
    return FailedPrecondition("INTENT_ENDED", f"{record.intent.name} is {record.state}; create another")


def _new_record(tx: Transaction, tenant: str, intent: Intent) -> IntentRecord:
    number = tx.next_number()
    intent = intent if intent.name else replace(intent, name=_free_name(tx, tenant))
    job = _job_of(tx, tenant, intent)
    request = part_request(number, intent, tx.now_us, request_of(job) if job else None)
    asked = with_rates(tx.fabric, request.intent)
    if (namesake := tx.named(tenant, intent.name)) and namesake.live:
        message = f"an intent named {intent.name!r} is already {namesake.state}; amend or cancel it"
        raise AlreadyExists("NAME_TAKEN", message)
    return IntentRecord(
        number=number,
        id=str(uuid.uuid4()),
        tenant=tenant,
        intent=asked,
        window=request.window,
        state=State.SCHEDULED if intent.hold_us is None else State.HELD,
        created_us=tx.now_us,
        updated_us=tx.now_us,
    )


def _counted(tx: Transaction, record: IntentRecord) -> IntentRecord:
    return status.with_detail(record, Detail.COUNTED_BPS, counted_bps(tx.fabric, record.intent))


def _job_of(tx: Transaction, tenant: str, part: Intent) -> IntentRecord | None:
    job = (tx.named(tenant, part.part_of) or tx.identified(part.part_of)) if part.part_of else None
    return job if job and job.live and job.tenant == tenant else None


def _free_name(tx: Transaction, tenant: str) -> str:
    """Each tenant counts by itself, so that a name says nothing of what others do."""
    count = (tx.document(DocumentKind.NAMING, tenant) or {}).get("last", 0) + 1
    while tx.named(tenant, name := f"intent-{count}"):
        count += 1
    tx.put_document(DocumentKind.NAMING, tenant, {"last": count})
    return name


def _name_for(caller: Caller, asker: IntentRecord, blocker: IntentRecord) -> str:
    if blocker.tenant == asker.tenant:
        return blocker.intent.name
    return f"{blocker.tenant}/{blocker.intent.name}" if caller.sees(blocker.tenant) else HIDDEN_BLOCKER


def _withdrawn(decision: Decision, refused: Decision) -> Decision:
    if decision.booking is None:
        return decision
    return Decision(
        name=decision.name,
        admitted=False,
        enforced_by=decision.enforced_by,
        reason="BATCH_REFUSED",
        message=f"it fits, but {refused.name} in the same batch was refused",
        max_bandwidth_bps=decision.booking.held_bps[0],
        earliest_start_us=decision.booking.start_us,
    )
