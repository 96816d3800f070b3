"""What-if, inside a transaction that is then undone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.model.time import FOREVER_US, Window
from controller.service.access.callers import Caller
from controller.service.admission.bookings import Admission
from controller.service.enforcement.installer import Installer
from controller.service.healing.drains import resolve_target
from controller.service.healing.outages import OutageCause, Situation, Urgency
from controller.service.healing.repair import repair
from controller.service.healing.simulation import RunningGrant, deliveries
from controller.service.state import status
from controller.service.state.transaction import Transaction
from intents.answers import Decision
from intents.client.healing import Delivery, Forecast, Impact
from intents.model import Intent


class WhatIfPlan(NamedTuple):
    """The planner's part. Grants never change, so the twin can take its time over them on another thread."""

    fabric: Fabric
    impacts: list[Impact]
    decisions: list[Decision]
    cables_down: set[int]
    # The running intents by number, before and after, and the tenant and name of each.
    before: dict[int, RunningGrant]
    after: dict[int, RunningGrant]
    names: dict[int, tuple[str, str]]


def try_out(
    admission: Admission,
    installer: Installer,
    tx: Transaction,
    caller: Caller,
    tenant: str,
    failed: Sequence[str],
    drained: Sequence[str],
    intents: Sequence[Intent],
) -> WhatIfPlan:
    situation = Situation.load(tx.documents)
    causes, cables_down = situation.causes(tx.fabric, tx.now_us), set(situation.findings.faults)
    for texts, state in ((failed, "down"), (drained, "drained")):
        for target in (resolve_target(tx.fabric, text) for text in texts):
            cables = target.cables_in(tx.fabric)
            causes.append(
                OutageCause(cables, Window(0, FOREVER_US), Urgency.NOW, f"{target.name} is {state}")
            )
            cables_down.update(cables.tolist() if texts is failed else ())
    names = {}

    def running() -> dict[int, RunningGrant]:
        records = [record for record in tx.live_intents() if status.is_running(record, tx.now_us)]
        names.update({record.number: (record.tenant, record.intent.name) for record in records})
        return {
            each.number: RunningGrant(tx.grant(each.number), installer.options_of(each)) for each in records
        }

    before = running()
    impacts = repair(tx, causes)
    decisions = admission.create_batch(tx, caller, tenant, intents, True) if intents else []
    decisions = [replace(decision, booking=None) for decision in decisions]
    return WhatIfPlan(tx.fabric, impacts, decisions, cables_down, before, running(), names)


def simulate(trial: WhatIfPlan) -> Forecast:
    before, after = (
        deliveries(trial.fabric, list(running.values()), trial.cables_down)
        for running in (trial.before, trial.after)
    )
    rows = []
    for number, (tenant, name) in sorted(trial.names.items()):
        arrives = after.get(number, 0.0)
        if number in before and number in after:
            held, holds = (sum(running[number].grant.held_bps) for running in (trial.before, trial.after))
            arrives *= min(holds / held, 1) if held else holds > 0
        rows.append(Delivery(name, tenant, before.get(number), round(arrives, 4)))
    return Forecast(tuple(trial.impacts), tuple(trial.decisions), tuple(rows))
