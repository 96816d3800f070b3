"""Gives freed room to the bookings that an outage left short.

Any tenant can free room as often as it likes. So a planner finds out who would gain, and the writer plans
only for those.
"""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from functools import partial

from controller.service.healing.maintenance import causes_in
from controller.service.healing.repair import repair
from controller.service.planners.pool import OverBudget, Planners, Turn
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from intents.client.errors import Unavailable

log = logging.getLogger(__name__)

_RETRY_PAUSE_S = 0.5
_TURN = Turn("recovery")


class Recovery:
    def __init__(self, writer: Writer, planners: Planners) -> None:
        # How many times it has had a planner try for an intent.
        self.tries = 0
        self._writer = writer
        self._planners = planners
        self._due: set[int] = set()
        self._wake = asyncio.Event()
        self._trying = False

    @property
    def busy(self) -> bool:
        return self._trying or self._wake.is_set()

    def try_for(self, numbers: set[int]) -> None:
        if numbers:
            self._due |= numbers
            self._wake.set()

    async def run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            due, self._due, self._trying = self._due, set(), True
            try:
                if gaining := await self._gaining(due):
                    await self._writer.transact(partial(_recover, gaining))
            except Unavailable:
                self.try_for(due)
                await asyncio.sleep(_RETRY_PAUSE_S)
            finally:
                self._trying = False

    async def _gaining(self, numbers: set[int]) -> set[int]:
        """Each tenant has a budget of its own, so that one cannot keep the others short."""
        by_tenant: defaultdict[str, set[int]] = defaultdict(set)
        for record in filter(None, map(self._writer.cache.intents.get, numbers)):
            by_tenant[record.tenant].add(record.number)
        gaining: set[int] = set()
        for tenant, own in by_tenant.items():
            self.tries += len(own)
            try:
                gaining |= await self._planners.ask(_TURN, partial(_recover, own))
            except OverBudget as error:
                log.warning("the short intents of %r stay as they are: %s", tenant, error)
        return gaining


def _recover(numbers: set[int], tx: Transaction) -> set[int]:
    """Gives those that got a new grant."""
    versions = {number: tx.grant(number).version for number in numbers if tx.live(number)}
    repair(tx, causes_in(tx), numbers)
    return {number for number, old in versions.items() if tx.live(number) and tx.grant(number).version != old}
