"""Brings every switch to its desired state, and keeps it there.

Each switch has a worker of its own, which compares, writes what `ordering` allows and sleeps. A worker that
must wait leaves word with the switch or the hold that it waits for, so a dead switch stalls nothing else.
"""

from __future__ import annotations

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from controller.devices.driver import DeviceError, SwitchDriver
from controller.devices.ordering import (
    INGRESS_TABLES,
    OFF_PATH_TABLES,
    Batch,
    DetouredLabels,
    Hold,
    RouteChange,
    is_leaf,
    next_batch,
)
from controller.devices.session import Drift, Session
from controller.devices.stray_routes import Permits, StrayRoutes
from controller.model.rule_table import RuleTable
from controller.model.rules import Rule, RuleKey

__all__ = ["Desired", "Drift", "Listener", "Reconciler", "SwitchStatus"]

log = logging.getLogger(__name__)

_SMALL_CHANGE = 64
_LONG_QUEUE = 64


class Desired(Protocol):
    @property
    def permits(self) -> Permits | None:
        """Where old and new best-effort routes could deadlock together."""

    def state(self, switch: int) -> Mapping[RuleKey, Rule]:
        """A live view."""

    def keys_of(self, slot: int, /) -> Mapping[int, Collection[RuleKey]]:
        """By switch, all that the intent in this slot relies on."""


class Listener:
    """Hears what the switches report and what the reconciler finds. Override what is of interest."""

    def connected(self, switch: int) -> None: ...

    def disconnected(self, switch: int, cause: str) -> None: ...

    def port_changed(self, switch: int, port: int, up: bool) -> None: ...

    def probe_received(self, switch: int, port: int, payload: bytes) -> None: ...

    def report_received(self, switch: int, datagram: bytes) -> None: ...

    def drifted(self, switch: int, drift: Drift) -> None:
        """Its repair is under way."""

    def failed(self, switch: int, cause: str) -> None:
        """A read or a write failed, and will be tried again. A cause is reported once until it clears."""


class SwitchStatus(NamedTuple):
    connected: bool
    synced: bool
    pending: int
    error: str


class Reconciler:
    """`drain_s` is how long a packet can be under way. `may_write` is asked just before every write.

    A leaf that has not been read may be sending on any path. So after a start, no path is removed until
    every leaf has been read, or for `patience_s`.
    """

    def __init__(
        self,
        desired: Desired,
        drivers: Mapping[int, SwitchDriver],
        listener: Listener | None = None,
        *,
        drain_s: float = 0.5,
        audit_s: float = 30.0,
        retry_s: float = 0.5,
        patience_s: float = 30.0,
        may_write: Callable[[], bool] = lambda: True,
    ) -> None:
        # Rules put or deleted.
        self.writes = 0
        self._desired = desired
        self._listener = listener or Listener()
        self._detours = DetouredLabels()
        self._sessions = {
            node: Session(node, driver, desired.state(node), self._detours)
            for node, driver in drivers.items()
        }
        self._strays = StrayRoutes(self._sessions.values())
        self._drain_s, self._audit_s, self._retry_s, self._patience_s = drain_s, audit_s, retry_s, patience_s
        self._may_write = may_write
        self._loaded = False
        self._paused = False

        self._unread = {switch for switch, session in self._sessions.items() if is_leaf(session.desired)}
        self._holders: Counter[Hold] = Counter()
        self._hold_waiters: defaultdict[Hold, set[Session]] = defaultdict(set)
        # By slot, the rest of its path: what was still unacknowledged when last looked at.
        self._unready: dict[int, list[tuple[Session, list[RuleKey]]]] = {}
        self._waiting: set[Session] = set()
        self._extending: set[Session] = set()
        self._turn = asyncio.Lock()
        self._awaiting_turn = 0
        self._busy = set(self._sessions.values())
        self._progress = asyncio.Event()

    async def run(self) -> None:
        """Runs the drivers and the workers until cancelled."""
        events = _DriverEvents(self._listener, self._connection_changed)
        async with asyncio.TaskGroup() as tasks:
            for session in self._sessions.values():
                tasks.create_task(self._keep_connected(session, events))
                tasks.create_task(self._work(session))
            # Switches take turns, so that a large fabric is not read all at once.
            while self._sessions:
                for session in self._sessions.values():
                    await asyncio.sleep(self._audit_s / len(self._sessions))
                    self.audit_soon(session.switch)
            await asyncio.Event().wait()

    def start_writing(self) -> None:
        """Says that desired state is whole. Until then, switches are read but never written."""
        self._loaded = True
        asyncio.get_running_loop().call_later(self._patience_s, self._stop_waiting_for, list(self._unread))
        self._wake(self._sessions.values())

    def pause(self) -> None:
        """Starts no further write. Reading and reporting go on."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._wake(self._sessions.values())

    def mark(self, changes: Mapping[int, Collection[RuleKey]]) -> None:
        """Call this in the same step of the event loop as the change to desired state."""
        self._unready.clear()
        for switch, keys in changes.items():
            session = self._sessions[switch]
            session.dirty.update(keys)
            session.refused.difference_update(keys)
            self._busy.add(session)
            session.wake.set()
            self._progressed(session)
        # A grant may have moved off the switch that its ingress waits for, with no change on either.
        self._wake(self._waiting)
        self._waiting.clear()

    def write_off(self, switch: int) -> None:
        """Says that a switch which is out of reach is dead, so that no old path need be kept for it."""
        session = self._sessions[switch]
        session.dead = not session.connected
        self._stop_waiting_for([switch] if session.dead else [])
        self._progressed(session)

    def unacknowledged(self, keys: Mapping[int, Collection[RuleKey]]) -> list[int]:
        """The switches that have not acknowledged what is now desired at these keys."""
        return [switch for switch, wanted in keys.items() if not self._sessions[switch].has(wanted)]

    async def acknowledged(self, keys: Mapping[int, Collection[RuleKey]]) -> None:
        # Switches take their turns in order, so the last is the one to wait for.
        while late := self.unacknowledged(keys):
            for switch in sorted(late, reverse=True):
                while not self._sessions[switch].has(keys[switch]):
                    await self._sessions[switch].progress.wait()

    @property
    def behind(self) -> bool:
        """Whether it is the reconciler, rather than any switch, that holds things up."""
        return self._awaiting_turn > _LONG_QUEUE

    async def settled(self) -> None:
        """Returns when every switch holds exactly what is desired, bar those whose connection was lost."""
        while any(session.connected or not session.connection for session in self._busy):
            await self._progress.wait()

    async def audit(self) -> None:
        """Reads every connected switch now. Follow it with `settled` to wait for the repairs."""
        for session in self._sessions.values():
            session.audits_asked += 1
        self._wake(self._sessions.values())
        for session, asked in [(session, session.audits_asked) for session in self._sessions.values()]:
            while session.audits_done < asked and session.connected:
                await self._progress.wait()

    def audit_soon(self, switch: int) -> None:
        self._sessions[switch].audits_asked += 1
        self._sessions[switch].wake.set()

    def status(self, switch: int) -> SwitchStatus:
        session = self._sessions[switch]
        error = next(reversed(session.errors), "")
        return SwitchStatus(session.connected, session.synced, len(session.dirty), error)

    def installed(self, switch: int) -> Mapping[RuleKey, Rule]:
        """As last read and since acknowledged."""
        return self._sessions[switch].installed

    async def _keep_connected(self, session: Session, events: _DriverEvents) -> None:
        while True:
            try:
                await session.driver.run(events)
            except Exception as error:
                log.exception("the driver of switch %d stopped", session.switch)
                events.disconnected(session.switch, str(error))
            await asyncio.sleep(self._retry_s)

    def _connection_changed(self, switch: int, connected: bool) -> None:
        session = self._sessions[switch]
        session.connected, session.synced = connected, False
        session.dead &= not connected
        session.connection += 1
        self._unready.clear()
        self._busy.add(session)
        session.wake.set()
        self._progressed(session)

    async def _work(self, session: Session) -> None:
        while True:
            await session.wake.wait()
            session.wake.clear()
            try:
                while session.connected and await self._step(session):
                    self._progressed(session)
            except Exception as error:
                self._failed(session, error)
                await asyncio.sleep(self._retry_s / 10 if session.batch_limit else self._retry_s)
                session.wake.set()

    async def _step(self, session: Session) -> bool:
        """Does one read or one write, if there is one to do."""
        if not session.synced or len(session.dirty) > _SMALL_CHANGE:
            # Large steps take turns, so that programming a whole fabric does not freeze the event loop.
            self._awaiting_turn += 1
            try:
                async with self._turn:
                    await asyncio.sleep(0)
            finally:
                self._awaiting_turn -= 1
            if not session.connected:
                return False
        if not session.synced or session.audits_done < session.audits_asked:
            await self._read(session)
            return True
        if not self._loaded:
            return False
        differences = session.differences()
        if not differences:
            session.errors, session.batch_limit = {}, None
            self._busy.discard(session)
            self._progressed(session)
            return False
        if self._paused:
            return False
        batch = next_batch(
            differences,
            session.installed,
            session.desired,
            partial(self._path_is_ready, session),
            partial(self._may_pin, session),
            partial(self._is_drained, session),
            partial(self._may_reroute, session),
        )
        if permits := self._desired.permits:
            batch, late = self._strays.restrain(permits, session, batch, self._unread)
            if late:
                late.wake.set()
                late.waiters.add(session)
                self._waiting.add(session)
        if session.refused or session.batch_limit:
            put = [rule for rule in batch.put if rule.key not in session.refused][: session.batch_limit]
            delete = [rule for rule in batch.delete if rule.key not in session.refused][: session.batch_limit]
            batch = Batch(put, [] if put else delete)
        if not (batch.put or batch.delete):
            session.batch_limit = None
            if session.refused:
                self._retry_later(session)
            return False
        if not self._may_write():
            self._retry_later(session)
            return False
        session.sending(batch)
        self.writes += len(session.in_doubt)
        await session.driver.write(batch.put, batch.delete)
        session.acknowledge()
        if session.batch_limit:
            session.batch_limit *= 2
        return True

    async def _read(self, session: Session) -> None:
        connection, audits = session.connection, session.audits_asked
        try:
            found = await session.driver.read()
            if not (found or session.ever_read) and connection == session.connection:
                found = await self._load(session) or found
        except Exception:
            session.batch_limit = None
            raise
        if connection != session.connection:
            return
        session.audits_done = audits
        drift = session.accept(found)
        if session.dirty:
            self._busy.add(session)
            self._strays.suspect(session)
        if session.switch in self._unread:
            self._stop_waiting_for([session.switch])
        if drift:
            self._unready.clear()
            self._listener.drifted(session.switch, drift)

    async def _load(self, session: Session) -> RuleTable | None:
        """Gives an empty switch all but its ingress in one step, if it can take that. No order is needed."""
        load, desired = getattr(session.driver, "load", None), session.desired
        if (
            not (load and type(desired) is RuleTable and self._loaded)
            or self._paused
            or self._desired.permits
        ):
            return None
        own = {key: rule for key, rule in desired.own.items() if key[0] not in INGRESS_TABLES}
        rules = RuleTable(desired.common, own)
        if not self._may_write():
            return None
        try:
            await load(rules)
        except DeviceError:
            # Writes will find the rule at fault.
            return None
        self.writes += len(rules)
        return rules

    def _failed(self, session: Session, error: Exception) -> None:
        cause = str(error) or type(error).__name__
        if not isinstance(error, DeviceError):
            log.error("reconciling switch %d failed", session.switch, exc_info=error)
        if session.synced and len(session.in_doubt) == 1:
            session.refused.update(session.in_doubt)
        if session.synced and session.in_doubt:
            session.batch_limit = max(1, len(session.in_doubt) // 2)
        session.synced = False
        self._unready.clear()
        self._busy.add(session)
        self._progressed(session)
        is_new = session.errors.pop(cause, True)
        session.errors[cause] = None
        if is_new:
            self._listener.failed(session.switch, cause)

    def _retry_later(self, session: Session) -> None:
        def retry() -> None:
            session.retry = None
            session.refused.clear()
            session.wake.set()

        session.retry = session.retry or asyncio.get_running_loop().call_later(self._retry_s, retry)

    def _path_is_ready(self, asker: Session, slot: int) -> bool:
        if slot not in self._unready:
            self._unready[slot] = [
                (self._sessions[switch], path)
                for switch, keys in sorted(self._desired.keys_of(slot).items())
                if (path := [key for key in keys if key[0] not in OFF_PATH_TABLES])
            ]
        unready = self._unready[slot]
        while unready:
            session, keys = unready[-1]
            if not (session.synced and session.has(keys)):
                session.waiters.add(asker)
                self._waiting.add(asker)
                return False
            unready.pop()
        return True

    def _may_pin(self, asker: Session, slot: int) -> bool:
        """A switch that is out of reach holds up a running job's pins only if it lacks some of its rules."""
        if self._path_is_ready(asker, slot):
            return True
        lacking = next((session for session, keys in self._unready[slot] if not session.has(keys)), None)
        if lacking:
            lacking.waiters.add(asker)
        return lacking is None

    def _may_reroute(self, asker: Session) -> bool:
        if self._extending:
            next(iter(self._extending)).waiters.add(asker)
        return not self._extending

    def _is_drained(self, asker: Session, holds: Iterable[Hold]) -> bool:
        if self._unread:
            return False
        for hold in (source for each in holds for source in self._detours.feeding(each)):
            if hold in self._holders:
                self._hold_waiters[hold].add(asker)
                return False
        return True

    def _update_holds(self, session: Session) -> None:
        holds, changes = session.outstanding()
        self._extending.discard(session)
        if RouteChange.EXTEND in changes:
            self._extending.add(session)
        self._holders.update(holds - session.holds)
        if released := session.holds - holds:
            asyncio.get_running_loop().call_later(self._drain_s, self._release, released)
        session.holds = holds

    def _release(self, holds: set[Hold]) -> None:
        for hold in holds:
            self._holders[hold] -= 1
            if not self._holders[hold]:
                del self._holders[hold]
                self._wake(self._hold_waiters.pop(hold, ()))

    def _stop_waiting_for(self, switches: Iterable[int]) -> None:
        if self._unread:
            self._unread.difference_update(switches)
            if not self._unread:
                self._wake(self._busy)

    def _progressed(self, session: Session) -> None:
        self._update_holds(session)
        self._wake(session.waiters)
        session.waiters.clear()
        for event in (session.progress, self._progress):
            event.set()
            event.clear()

    @staticmethod
    def _wake(sessions: Iterable[Session]) -> None:
        for session in sessions:
            session.wake.set()


class _DriverEvents:
    def __init__(self, listener: Listener, connection_changed: Callable[[int, bool], None]) -> None:
        self._listener = listener
        self._connection_changed = connection_changed

    def connected(self, switch: int) -> None:
        self._connection_changed(switch, True)
        self._listener.connected(switch)

    def disconnected(self, switch: int, cause: str) -> None:
        self._connection_changed(switch, False)
        self._listener.disconnected(switch, cause)

    def port_changed(self, switch: int, port: int, up: bool) -> None:
        self._listener.port_changed(switch, port, up)

    def probe_received(self, switch: int, port: int, payload: bytes) -> None:
        self._listener.probe_received(switch, port, payload)

    def report_received(self, switch: int, datagram: bytes) -> None:
        self._listener.report_received(switch, datagram)
