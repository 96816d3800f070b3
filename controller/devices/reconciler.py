"""Brings every switch to its desired state, and keeps it there.

One loop compares the switches that have been woken, and starts whatever write `ordering` allows for each. So
all that changed since its last turn goes out together, and only a read or a write that is under way has a
task. A switch that must wait leaves word with what it waits for, so a dead switch stalls nothing else.
"""

from __future__ import annotations

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping
from typing import NamedTuple, Protocol

from controller.devices.driver import DeviceError, SwitchDriver
from controller.devices.gates import Dependencies
from controller.devices.ordering import INGRESS_TABLES, Batch, DetouredLabels, is_leaf, next_batch
from controller.devices.session import Drift, Session
from controller.devices.stray_routes import Permits, StrayRoutes
from controller.devices.watches import Watch, Watches
from controller.model.rule_table import RuleTable
from controller.model.rules import Rule, RuleKey

__all__ = ["Desired", "Drift", "Listener", "Reconciler", "SwitchStatus", "Watch"]

log = logging.getLogger(__name__)

_SMALL_CHANGE = 64
_CONNECTIONS_AT_ONCE = 64
_LONG_QUEUE = 64
# Large changes and first reads queue, so that programming a whole fabric does not freeze the event loop.
_RULES_PER_TURN = 4000
_READS_PER_TURN = 32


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
        detours = DetouredLabels()
        self._sessions = {
            node: Session(node, driver, desired.state(node), detours) for node, driver in drivers.items()
        }
        self._strays = StrayRoutes(self._sessions.values())
        self._audit_s, self._retry_s, self._patience_s = audit_s, retry_s, patience_s
        self._may_write = may_write
        self._loaded = False
        self._paused = False

        self._dependencies = Dependencies(self._sessions, desired.keys_of, detours, drain_s, self._wake)
        self._dependencies.unread.update(
            node for node, each in self._sessions.items() if is_leaf(each.desired)
        )
        self._watches = Watches(self._sessions)
        # For the next turn: those whose rules or connection have changed, and those to compare.
        self._moved: set[Session] = set()
        self._woken: dict[Session, None] = {}
        self._queue: OrderedDict[Session, None] = OrderedDict()
        self._due = asyncio.Event()
        self._busy = set(self._sessions.values())
        self._progress = asyncio.Event()

    async def run(self) -> None:
        """Runs the drivers, and reads and writes them, until cancelled."""
        events = _DriverEvents(self._listener, self._connection_changed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._take_turns(tasks))
            for count, session in enumerate(self._sessions.values(), 1):
                tasks.create_task(self._keep_connected(session, events))
                if not count % _CONNECTIONS_AT_ONCE:
                    # So that calls are answered meanwhile.
                    await asyncio.sleep(0)
            # Switches take turns, so that a large fabric is not read all at once.
            while self._sessions:
                for session in self._sessions.values():
                    await asyncio.sleep(self._audit_s / len(self._sessions))
                    self.audit_soon(session.switch)
            await asyncio.Event().wait()

    def start_writing(self) -> None:
        """Says that desired state is whole. Until then, switches are read but never written."""
        self._loaded = True
        unread = list(self._dependencies.unread)
        asyncio.get_running_loop().call_later(self._patience_s, self._stop_waiting_for, unread)
        self._wake(self._sessions.values())

    def pause(self) -> None:
        """Starts no further write. Reading and reporting go on."""
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._wake(self._sessions.values())

    def mark(self, changes: Mapping[int, Collection[RuleKey]]) -> None:
        """Call this in the same step of the event loop as the change to desired state."""
        for switch, keys in changes.items():
            # The first read compares every key.
            if (session := self._sessions[switch]).ever_read:
                session.mark(keys)
                self._moved.add(session)
        self._dependencies.desired_changed()
        self._due.set()

    def write_off(self, switch: int) -> None:
        """Says that a switch which is out of reach is dead, so that no old path need be kept for it."""
        session = self._sessions[switch]
        session.dead = not session.connected
        self._stop_waiting_for([switch] if session.dead else [])
        self._progressed(session)

    def unacknowledged(self, keys: Mapping[int, Collection[RuleKey]]) -> list[int]:
        """The switches that have not acknowledged what is now desired at these keys."""
        return self._watches.late(keys)

    def watch(self, keys: Mapping[int, Collection[RuleKey]], callback: Callable[[], object]) -> Watch:
        """Calls back from the event loop, once, when no switch is `unacknowledged`."""
        self._due.set()
        return self._watches.add(keys, callback)

    async def acknowledged(self, keys: Mapping[int, Collection[RuleKey]]) -> None:
        if all(self._sessions[switch].has(wanted) for switch, wanted in keys.items()):
            return
        done = asyncio.Event()
        watch = self.watch(keys, done.set)
        try:
            await done.wait()
        finally:
            watch.cancel()

    @property
    def behind(self) -> bool:
        """Whether it is the reconciler, rather than any switch, that holds things up."""
        return len(self._queue) > _LONG_QUEUE

    async def settled(self) -> None:
        """Returns when every switch holds exactly what is desired, bar those whose connection was lost."""
        while self._moved or any(session.connected or not session.connection for session in self._busy):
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
        self._wake([self._sessions[switch]])

    def status(self, switch: int) -> SwitchStatus:
        session = self._sessions[switch]
        error = next(reversed(session.errors), "")
        return SwitchStatus(session.connected, session.synced, len(session.dirty), error)

    def unsettled(self) -> list[int]:
        """In order. Every other switch is connected, and holds what is desired."""
        return sorted(session.switch for session in self._busy | self._moved)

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
        self._dependencies.doubt_paths()
        self._progressed(session)

    async def _take_turns(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            await self._due.wait()
            for session in self._sessions_to_step():
                try:
                    work = self._next_work(session)
                except Exception as error:
                    work = self._recover(session, error)
                if work:
                    session.working = True
                    tasks.create_task(work)
            self._progress.set()
            self._progress.clear()
            if self._queue or self._woken or self._moved:
                await asyncio.sleep(0)
            else:
                self._due.clear()

    def _sessions_to_step(self) -> list[Session]:
        """First takes in all that has happened since the last turn, as any switch may depend on any other."""
        moved, self._moved = self._moved, set()
        self._busy |= moved
        self._dependencies.update(moved)
        self._watches.update(moved)
        self._wake(moved)
        woken, self._woken = self._woken, {}
        chosen = []
        for session in woken:
            if session.working or not session.connected or session in self._queue:
                continue
            if session.synced and len(session.dirty) <= _SMALL_CHANGE:
                chosen.append(session)
            else:
                self._queue[session] = None
        room = _RULES_PER_TURN
        while self._queue and room > 0:
            session, _ = self._queue.popitem(last=False)
            room -= len(session.dirty) if session.synced else _RULES_PER_TURN // _READS_PER_TURN
            if session.connected:
                chosen.append(session)
        return chosen

    def _next_work(self, session: Session) -> Coroutine[None, None, None] | None:
        """One read or one write, if there is one to do."""
        if not session.synced or session.audits_done < session.audits_asked:
            return self._work(session, None)
        if not self._loaded:
            return None
        if not (session.dirty and (differences := session.differences())):
            session.errors.clear()
            session.batch_limit = None
            self._busy.discard(session)
            return None
        if self._paused:
            return None
        batch = next_batch(differences, session.installed, session.desired, self._dependencies.gates(session))
        if permits := self._desired.permits:
            batch, late = self._strays.restrain(permits, session, batch, self._dependencies.unread)
            if late:
                self._dependencies.wait_for(late, session)
                self._wake([late])
        if not (batch := session.narrowed(batch)):
            session.batch_limit = None
            if session.refused:
                self._retry_later(session)
            return None
        if not self._may_write():
            self._retry_later(session)
            return None
        session.sending(batch)
        return self._work(session, batch)

    async def _work(self, session: Session, batch: Batch | None) -> None:
        try:
            if batch is None:
                await self._read(session)
            elif session.synced and not self._paused and self._may_write():
                await self._write(session, batch)
            else:
                session.withhold()
            self._progressed(session)
        except Exception as error:
            await self._recover(session, error)
        finally:
            session.working = False

    async def _write(self, session: Session, batch: Batch) -> None:
        self.writes += len(session.in_doubt)
        await session.driver.write(list(batch.put.values()), list(batch.delete.values()))
        session.acknowledge(batch)
        if session.batch_limit:
            session.batch_limit *= 2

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
            self._strays.suspect(session)
        self._stop_waiting_for([session.switch])
        if drift:
            self._dependencies.doubt_paths()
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

    async def _recover(self, session: Session, error: Exception) -> None:
        self._failed(session, error)
        await asyncio.sleep(self._retry_s / 10 if session.batch_limit else self._retry_s)
        session.working = False
        self._wake([session])

    def _failed(self, session: Session, error: Exception) -> None:
        cause = str(error) or type(error).__name__
        if not isinstance(error, DeviceError):
            log.error("reconciling switch %d failed", session.switch, exc_info=error)
        if session.synced and len(session.in_doubt) == 1:
            session.refused = session.refused.union(session.in_doubt)
        if session.synced and session.in_doubt:
            session.batch_limit = max(1, len(session.in_doubt) // 2)
        session.synced = False
        self._dependencies.doubt_paths()
        self._progressed(session)
        is_new = session.errors.pop(cause, True)
        session.errors[cause] = None
        if is_new:
            self._listener.failed(session.switch, cause)

    def _retry_later(self, session: Session) -> None:
        def retry() -> None:
            session.retry = None
            session.refused = frozenset()
            self._wake([session])

        session.retry = session.retry or asyncio.get_running_loop().call_later(self._retry_s, retry)

    def _stop_waiting_for(self, switches: Iterable[int]) -> None:
        if unread := self._dependencies.unread:
            unread.difference_update(switches)
            if not unread:
                self._wake(self._busy)

    def _progressed(self, session: Session) -> None:
        self._moved.add(session)
        self._due.set()

    def _wake(self, sessions: Iterable[Session]) -> None:
        self._woken.update(dict.fromkeys(sessions))
        self._due.set()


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
