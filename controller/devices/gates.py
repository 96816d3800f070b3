"""Answers what `ordering` asks about other switches, and wakes the asker when the answer may change."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from controller.devices.ordering import DetouredLabels, Gates, Hold
from controller.devices.session import Session
from controller.model.rules import RuleKey


class Dependencies:
    def __init__(
        self,
        sessions: Mapping[int, Session],
        keys_of: Callable[[int], Mapping[int, Collection[RuleKey]]],
        detours: DetouredLabels,
        drain_s: float,
        wake: Callable[[Iterable[Session]], None],
    ) -> None:
        # Leaves that may be sending on any path.
        self.unread: set[int] = set()
        self._sessions, self._keys_of, self._detours = sessions, keys_of, detours
        self._drain_s, self._wake = drain_s, wake
        self._holders: Counter[Hold] = Counter()
        self._hold_waiters: defaultdict[Hold, set[Session]] = defaultdict(set)
        # By session, those to wake when it has made progress.
        self._waiters: defaultdict[Session, set[Session]] = defaultdict(set)
        # By slot, the rest of its path: what was still unacknowledged when last looked at.
        self._unready: dict[int, list[tuple[int, Collection[RuleKey]]]] = {}
        self._extending: set[Session] = set()
        self._desired_changed = False
        self._asker: Session

    def gates(self, asker: Session) -> Gates:
        """They answer for this asker until the next call."""
        self._asker = asker
        return self

    def desired_changed(self) -> None:
        self._desired_changed = True

    def doubt_paths(self) -> None:
        """A switch may have lost what it had acknowledged."""
        self._unready.clear()

    def update(self, moved: Iterable[Session]) -> None:
        """Call this with the sessions that have changed, before any gate is asked again."""
        if self._desired_changed:
            # A grant may have moved off the switch that its ingress waits for, with no change on either.
            self._desired_changed = False
            self._unready.clear()
            self._wake(set().union(*self._waiters.values()))
            self._waiters.clear()
        released: list[Hold] = []
        for session in moved:
            holds, extends = session.outstanding()
            (self._extending.add if extends else self._extending.discard)(session)
            if holds != session.holds:
                self._holders.update(holds - session.holds)
                released += session.holds - holds
                session.holds = holds
            if session in self._waiters:
                self._wake(self._waiters.pop(session))
        if released:
            asyncio.get_running_loop().call_later(self._drain_s, self._release, released)

    def wait_for(self, session: Session, asker: Session) -> None:
        self._waiters[session].add(asker)

    def path_is_ready(self, slot: int) -> bool:
        if (unready := self._unready.get(slot)) is None:
            # Switches take their turns in order, so the last is the one to wait for.
            unready = self._unready[slot] = sorted(self._keys_of(slot).items())
        while unready:
            switch, keys = unready[-1]
            if not self._sessions[switch].has_path(keys, in_reach=True):
                self.wait_for(self._sessions[switch], self._asker)
                return False
            unready.pop()
        return True

    def may_pin(self, slot: int) -> bool:
        """A switch that is out of reach holds up a running job's pins only if it lacks some of its rules."""
        if self.path_is_ready(slot):
            return True
        for switch, keys in self._unready[slot]:
            if not self._sessions[switch].has_path(keys, in_reach=False):
                self.wait_for(self._sessions[switch], self._asker)
                return False
        return True

    def may_reroute(self) -> bool:
        if self._extending:
            self.wait_for(next(iter(self._extending)), self._asker)
        return not self._extending

    def is_drained(self, holds: Iterable[Hold]) -> bool:
        if self.unread:
            return False
        for each in holds:
            for hold in self._detours.feeding(each):
                if hold in self._holders:
                    self._hold_waiters[hold].add(self._asker)
                    return False
        return True

    def _release(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self._holders[hold] -= 1
            if not self._holders[hold]:
                del self._holders[hold]
                self._wake(self._hold_waiters.pop(hold, ()))
