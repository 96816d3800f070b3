"""Plans in planner processes what the writer must not: hard repairs, and every use of freed room.

Any tenant can free room as often as it likes, so the writer only carries out the plans that gain.
"""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from controller.model.records import Changes
from controller.planning.admission import difficulty
from controller.planning.admission.repair import Effort
from controller.service.healing import repair, waiting
from controller.service.healing.maintenance import causes_in
from controller.service.planners.plans import StalePlan
from controller.service.planners.pool import PLANNER_FAILED, OverBudget, Planners, Turn, tenants_turn
from controller.service.planners.rota import Rota
from controller.service.state.holdings import Surroundings
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail
from intents.client.errors import Unavailable

log = logging.getLogger(__name__)


class _Planned(NamedTuple):
    progress: waiting.Progress
    # What it rests on, even if it books nothing.
    surroundings: Surroundings
    marks: dict[int, str | None]


class Recovery:
    def __init__(self, writer: Writer, planners: Planners) -> None:
        # How many times it has had a planner try to give freed room to an intent.
        self.tries = 0
        self._writer = writer
        self._planners = planners
        # Repairs need not wait for higher priorities, which can take the room back.
        self._repairs, self._recoveries = Rota(patience_s=0), Rota()
        self._waiting: defaultdict[str, set[int]] = defaultdict(set)
        # By tenant and priority.
        self._due: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
        self._follow(Changes(intents=writer.cache.intents))
        writer.committed.listen(self._follow)
        planners.may_have_missed_room.listen(lambda number: self.try_for([number]))

    @property
    def busy(self) -> bool:
        return self._repairs.busy or self._recoveries.busy

    def try_for(self, numbers: Iterable[int]) -> None:
        for record in filter(None, map(self._writer.cache.intents.get, numbers)):
            if repair.is_short(record):
                tenant, priority = record.tenant, record.intent.priority
                self._due[tenant, priority].add(record.number)
                rank = -priority, min(self._due[tenant, priority])
                self._recoveries.add(tenant, rank, partial(self._recover, tenant, priority))

    async def run(self) -> None:
        await asyncio.gather(self._repairs.run(), self._recoveries.run())

    def _follow(self, changes: Changes) -> None:
        for number, record in changes.intents.items():
            if record.live and waiting.is_waiting(record):
                self._waiting[record.tenant].add(number)
                self._repairs.add(record.tenant, (), partial(self._repair, record.tenant))
            elif record.tenant in self._waiting:
                self._waiting[record.tenant].discard(number)

    async def _repair(self, tenant: str) -> None:
        # It has a queue of its own, so that it does not wait for its tenant's questions.
        turn = Turn(("repair", tenant, ""))
        for batch in await self._batches(self._waiting[tenant]):
            if not (
                await self._plan(turn, batch, Effort.FULL)
                or await self._plan(turn, batch, Effort.UNPROTECTED)
            ):
                await self._writer.transact(partial(_replan, batch, Effort.NONE))

    async def _recover(self, tenant: str, priority: int) -> None:
        due = self._due.pop((tenant, priority), set())
        self.tries += len(due)
        try:
            for batch in await self._batches(due):
                await self._plan(tenants_turn(tenant), batch, Effort.FULL, only_gains=True)
        except BaseException:
            self._due[tenant, priority] |= due
            raise

    async def _batches(self, numbers: Collection[int]) -> list[set[int]]:
        return await self._writer.transact(partial(_batches, list(numbers))) if numbers else []

    async def _plan(self, turn: Turn, batch: set[int], effort: Effort, *, only_gains: bool = False) -> bool:
        """Says whether it came to an answer."""
        work = partial(_replan_short if only_gains else _replan, batch, effort)
        try:
            await self._planners.transact(turn, work, then=_finish)
        except (OverBudget, RuntimeError, Unavailable) as error:
            if isinstance(error, Unavailable) and error.reason != PLANNER_FAILED:
                raise
            log.warning("the intents %s could not be planned again: %s", sorted(batch), error)
            return False
        return True


def _batches(numbers: list[int], tx: Transaction) -> list[set[int]]:
    return difficulty.batches(tx.planner.reservations, numbers)


def _replan(numbers: set[int], effort: Effort, tx: Transaction) -> _Planned:
    surroundings, marks = tx.holdings.surroundings, _marks(tx, numbers)
    progress = repair.repair_only(tx, causes_in(tx), numbers, effort)
    # Only the healer changes them, and a plan made under others would be stale.
    tx.holdings.surround(surroundings)
    return _Planned(progress, surroundings, marks)


def _replan_short(numbers: set[int], effort: Effort, tx: Transaction) -> _Planned | None:
    """One that is waiting is planned already."""
    planned = _replan({n for n, mark in _marks(tx, numbers).items() if mark is None}, effort, tx)
    return planned if tx.steps else None


def _finish(planned: _Planned | None, tx: Transaction) -> None:
    """A plan holds only the grants."""
    if planned:
        marks = _marks(tx, planned.marks)
        if tx.holdings.surroundings != planned.surroundings or marks.items() - planned.marks.items():
            raise StalePlan
        repair.conclude(tx, causes_in(tx), planned.progress)


def _marks(tx: Transaction, numbers: Iterable[int]) -> dict[int, str | None]:
    return {n: record.details.get(Detail.AWAITS_REPAIR) for n in numbers if (record := tx.live(n))}
