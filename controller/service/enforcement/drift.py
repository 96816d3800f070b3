"""Logs every event, and makes an event of each repair to a switch that had drifted."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from functools import partial
from itertools import islice

from controller.devices.describe import describe_rule
from controller.devices.reconciler import Drift
from controller.model.records import Changes
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction

log = logging.getLogger(__name__)

_RULES_QUOTED = 3
# While the database is down, only the latest reports wait for it.
_MOST_WAITING = 1000


def register(controller: Controller) -> None:
    waiting: deque[tuple[str, str]] = deque(maxlen=_MOST_WAITING)
    drifted = asyncio.Event()

    def note(switch: int, drift: Drift) -> None:
        name = controller.fabric.names[switch]
        waiting.append((name, f"{name} had drifted, and is being put right: {_describe(drift)}"))
        drifted.set()

    async def report() -> None:
        while await drifted.wait():
            drifted.clear()
            reports = list(waiting)
            waiting.clear()
            await controller.writer.transact_with_retry(partial(_emit, reports))

    controller.switches.on_drift.listen(note)
    controller.add_task(report)
    controller.writer.committed.listen(_log_events)


def _describe(drift: Drift) -> str:
    return "; ".join(
        f"{len(rules)} {kind} ({'; '.join(map(describe_rule, islice(rules, _RULES_QUOTED)))}"
        f"{'; ...' * (len(rules) > _RULES_QUOTED)})"
        for kind, rules in drift._asdict().items()
        if rules
    )


def _emit(reports: list[tuple[str, str]], tx: Transaction) -> None:
    for switch, message in reports:
        tx.emit("SWITCH_DRIFTED", reason="RULES_DIFFER", message=message, details={"switch": switch})


def _log_events(changes: Changes) -> None:
    for event in changes.events if log.isEnabledFor(logging.INFO) else ():
        fields = {
            "sequence": event.sequence,
            "tenant": event.tenant,
            "intent": event.details.get("name"),
            "id": event.details.get("id"),
            "state": event.state,
            "reason": event.reason,
            "detail": event.message,
        }
        log.info("%s", event.kind, extra={"fields": fields})
