"""Refuses a promise that the switches, or this controller, cannot keep."""

from __future__ import annotations

from controller.model.grant import Grant, Refusal
from controller.model.records import IntentRecord
from controller.service.access.callers import Caller
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction
from intents.model import Assurance, Balancing

REASON = "UNENFORCEABLE"

# Fields of Intent that mean nothing until a feature adds them to `Controller.honoured`.
_NEEDING_A_FEATURE = {"hold_us": "hold", "lease_us": "lease", "preempt": "preempt"}


def register(controller: Controller) -> None:
    # One switch of each kind. Any switch may be on a path, after a repair if not before.
    kinds = {
        driver.capabilities: controller.fabric.names[switch]
        for switch, driver in reversed(controller.switches.drivers.items())
    }

    def check(tx: Transaction, caller: Caller, record: IntentRecord) -> Refusal | None:
        intent = record.intent
        for field, option in _NEEDING_A_FEATURE.items():
            if getattr(intent, field) and field not in controller.honoured:
                return Refusal(reason=REASON, message=f"this controller does not support `{option}`")
        balancing = Balancing.PACKET if intent.assurance is Assurance.SPRAYED else intent.balancing
        for capabilities, name in kinds.items():
            if balancing not in capabilities.balancing:
                return Refusal(
                    reason=REASON, message=f"{name} cannot balance by {balancing}", bottleneck=name
                )
            if intent.sample_every and not capabilities.in_band_telemetry:
                message = f"{name} has no in-band telemetry; leave out `sample_every`"
                return Refusal(reason=REASON, message=message, bottleneck=name)
        return None

    def review(
        tx: Transaction, caller: Caller, record: IntentRecord, outcome: Grant | Refusal
    ) -> Grant | Refusal:
        if isinstance(outcome, Grant) and outcome.circuits and "circuits" not in controller.honoured:
            return Refusal(
                reason=REASON, message="it needs optical circuits, which this controller cannot set up"
            )
        return outcome

    controller.admission.checks.append(check)
    controller.admission.reviews.append(review)
