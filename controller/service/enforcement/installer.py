"""Keeps the running grants in the desired state, and tells the writer when switches and agents have them.

It goes by the clock as well as by commits, so that grants start and stop on time while the database is down.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from controller.compiler.desired import GrantOptions
from controller.compiler.grants import LearnedPins
from controller.model.grant import Grant
from controller.model.records import IntentRecord
from controller.model.rules import RuleKey
from controller.model.time import SECOND_US
from controller.service.enforcement import isolation
from controller.service.enforcement.agents import Agents
from controller.service.enforcement.spending import Spending
from controller.service.enforcement.switches import Switches
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.state import status, views
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from intents.model import BOOKED, State
from intents.syntax import hostlist

log = logging.getLogger(__name__)

_STALLED = "INSTALL_STALLED"
# No grant has this version, so one that failed to compile before the start is tried again then.
_UNCOMPILED = -1
# The deadline is by the controller's clock, so it is polled: ever more seldom, as thousands may be waiting.
_FIRST_CHECK_S, _LAST_CHECK_S = 0.25, 2.0


class _Installed(NamedTuple):
    version: int
    options: GrantOptions
    # What its parts take from it.
    spent: bytes = b""


class Installer:
    def __init__(
        self,
        writer: Writer,
        switches: Switches,
        agents: Agents,
        settings: Settings,
        sample_every: Callable[[IntentRecord], int],
        learned_pins: Callable[[IntentRecord], LearnedPins | None],
    ) -> None:
        self._sample_every = sample_every
        self._learned_pins = learned_pins
        self._names = writer.fabric.names
        self._writer = writer
        self._switches = switches
        self._agents = agents
        self._subnet = switches.subnet
        self._settings = settings
        self._spending = Spending(writer.fabric)
        # What is in force for a live intent changes, with no commit of its own.
        self.turned: Signal[int] = Signal()
        self._installed: dict[int, _Installed] = {}
        self._confirming: dict[int, asyncio.Task[None]] = {}
        self._started = False

    def start(self) -> None:
        """Until this, as on a standby, it only compiles: it waits for no switch and commits nothing."""
        self._started = True
        self.update_all()
        cache = self._writer.cache
        for number in sorted(self._installed.keys() - self._confirming.keys()):
            if not status.has_effect(record := cache.intents[number], Effect.WITHHOLD):
                self._confirm_if_due(record, self._installed[number].version)

    def options_of(self, record: IntentRecord) -> GrantOptions:
        return GrantOptions(
            sample_every=self._sample_every(record),
            isolate=record.intent.isolate,
            members=isolation.members(record),
            limit=_limit_of(record),
        )

    def present_options(self, record: IntentRecord) -> GrantOptions:
        """With its learned pins. Call it on the event loop, for an intent as it is committed."""
        return self.options_of(record)._replace(learned=self._learned_pins(record))

    def update(self, number: int) -> None:
        """Makes the desired state agree with an intent as it is committed."""
        self._update(number)
        self._settle_spending()

    def update_all(self) -> None:
        for number in list(self._writer.cache.intents):
            self._update(number)
        self._settle_spending()

    def _settle_spending(self) -> None:
        for job in self._spending.settle():
            self._update(job)
            self.turned.emit(job)

    def in_force(self, grant: Grant) -> Grant:
        """Less what its running parts take from it."""
        return self._spending.left_of(grant)

    def _update(self, number: int) -> None:
        desired, reconciler = self._switches.desired, self._switches.reconciler
        record = self._writer.cache.intents.get(number)
        if record is None or not status.is_running(record, self._settings.clock()):
            if self._uninstall(number) and record and record.intent.every_us:
                self.turned.emit(number)
            return
        if status.has_effect(record, Effect.WITHHOLD):
            if not self._started:
                # A standby may have missed the grant whose rules the leader kept.
                self._uninstall(number)
            if number not in self._installed:
                self._restore(record)
            return
        self._spending.install(record, self._writer.cache.grants[number])
        grant = self.in_force(self._writer.cache.grants[number])
        wanted = _Installed(grant.version, self.present_options(record), self._spending.stamp(number))
        # Agents are told the end too, which may move while the grant stays.
        self._agents.install(grant, wanted.options, record.window.end_us)
        if self._subnet:
            self._subnet.install(grant, wanted.options)
        confirming = self._confirming.get(number)
        # Its rules stay if the clock jumps from one occurrence into another, which is yet to be confirmed.
        is_new_turn = status.acknowledged_version(record) == 0 and (confirming is None or confirming.done())
        if wanted == self._installed.get(number) and not (is_new_turn and self._started):
            return
        self._stop_confirming(number)
        try:
            reconciler.mark(desired.install(grant, wanted.options))
        except Exception as error:
            if not self._started:
                self._installed[number] = wanted._replace(version=_UNCOMPILED)
                return
            log.exception("compiling %s failed", record.intent.name)
            cause = f"its grant could not be turned into rules: {error}"
            outcome = self._writer.transact_with_retry(
                lambda tx: tx.end(number, State.FAILED, "COMPILER_FAULT", cause)
            )
            self._confirming[number] = asyncio.create_task(outcome)
        else:
            self._confirm_if_due(record, grant.version)
        self._installed[number] = wanted

    def _confirm_if_due(self, record: IntentRecord, version: int) -> None:
        if self._started and status.acknowledged_version(record) != version:
            self._confirming[record.number] = asyncio.create_task(self._confirm(record.number, version))

    def _uninstall(self, number: int) -> bool:
        if not self._installed.pop(number, None):
            return False
        self._stop_confirming(number)
        self._spending.remove(number)
        self._switches.reconciler.mark(self._switches.desired.remove(number))
        self._agents.remove(number)
        if self._subnet:
            self._subnet.remove(number)
        return True

    async def close(self) -> None:
        tasks = list(self._confirming.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _restore(self, record: IntentRecord) -> None:
        """A controller that starts must not prune the rules that a job is still running on."""
        if (grant := status.outgoing_grant(record)) is None:
            return
        options = self.options_of(record)
        try:
            self._switches.reconciler.mark(self._switches.desired.install(grant, options))
        except Exception:
            # It may cross cables that have been removed since.
            log.exception("the old rules of %s cannot be kept", record.intent.name)
        else:
            self._installed[record.number] = _Installed(grant.version, options)
            self._agents.install(grant, options, record.window.end_us)
            if self._subnet:
                self._subnet.install(grant, options)

    def _stop_confirming(self, number: int) -> None:
        if task := self._confirming.pop(number, None):
            task.cancel()

    async def _confirm(self, number: int, version: int) -> None:
        reconciler, clock = self._switches.reconciler, self._settings.clock
        keys = self._switches.desired.keys_of(number)
        timeout_us = int(self._settings.install_timeout_s * SECOND_US)
        deadline_us = clock() + timeout_us
        late = ""

        async def acknowledged() -> None:
            await (self._subnet.acknowledged(number) if self._subnet else reconciler.acknowledged(keys))
            await self._agents.acknowledged(number)

        pause_s = _FIRST_CHECK_S
        # A task, so that a look at the deadline does not start the search for late switches again.
        arrival = asyncio.create_task(acknowledged())
        try:
            while not late and not (await asyncio.wait([arrival], timeout=pause_s))[0]:
                pause_s = min(1.25 * pause_s, _LAST_CHECK_S)
                if reconciler.behind or not self._settings.may_write():
                    # That is not the switches' fault.
                    deadline_us = clock() + timeout_us
                if clock() >= deadline_us:
                    late = self._lateness(number, keys)
            if not late:
                arrival.result()
        finally:
            arrival.cancel()
        if late:
            await self._writer.transact_with_retry(partial(_give_up, number, late))
            await acknowledged()
        await self._writer.transact_with_retry(partial(_acknowledge, number, version))

    def _lateness(self, number: int, keys: Mapping[int, Collection[RuleKey]]) -> str:
        """Who has not acknowledged a grant and why, or nothing."""
        if self._subnet and not self._subnet.holds(number):
            cause = self._subnet.problem() or "its pins cross a link that is down or drained"
            return f"the subnet did not take it within {self._settings.install_timeout_s:g} s ({cause})"
        late = [] if self._subnet else self._switches.reconciler.unacknowledged(keys)
        if not (late := late or self._agents.unacknowledged(number)):
            return ""
        if late[0] in self._switches.drivers:
            # Leaves wait for the rest of the path, so a switch that is out of reach is the likelier cause.
            culprit = min(late, key=lambda switch: self._switches.reconciler.status(switch).synced)
            problem = self._switches.problem(culprit)
        else:
            culprit, problem = late[0], self._agents.problem(late[0])
        names = hostlist.compress(self._names[node] for node in sorted(late))
        return (
            f"{names} did not acknowledge its rules within {self._settings.install_timeout_s:g} s "
            f"({self._names[culprit]}: {problem})"
        )


def _limit_of(record: IntentRecord) -> float:
    if (limit := record.intent.limit) is None:
        return 0
    return 1 if limit == BOOKED else limit / max(views.held_bps(record)[0], 1)


def _give_up(number: int, message: str, tx: Transaction) -> None:
    """A job that is already running keeps its booking. One that never ran makes way for others."""
    if (record := tx.live(number)) and status.acknowledged_version(record) is None:
        tx.end(number, State.FAILED, "INSTALL_TIMED_OUT", message)
    else:
        tx.set_condition(number, _STALLED, message, Effect.DEGRADE)


def _acknowledge(number: int, version: int, tx: Transaction) -> None:
    tx.acknowledge(number, version)
    tx.clear_condition(number, _STALLED)
