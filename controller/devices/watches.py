"""Tells callers when switches have acknowledged some keys. A watch waits on one switch at a time."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from controller.devices.session import Session
from controller.model.rules import RuleKey


@dataclass(eq=False, slots=True)
class Watch:
    keys: Mapping[int, Collection[RuleKey]]
    callback: Callable[[], object] | None
    # It and the others that wait for the same thing, in the order in which they came.
    among: dict[Watch, None]
    late: list[int] = field(default_factory=list)

    def cancel(self) -> None:
        self.among.pop(self, None)
        self.callback = None


class Watches:
    def __init__(self, sessions: Mapping[int, Session]) -> None:
        self._sessions = sessions
        self._new: dict[Watch, None] = {}
        self._by_switch: defaultdict[int, dict[Watch, None]] = defaultdict(dict)

    def late(self, keys: Mapping[int, Collection[RuleKey]]) -> list[int]:
        return [switch for switch, wanted in keys.items() if not self._sessions[switch].has(wanted)]

    def add(self, keys: Mapping[int, Collection[RuleKey]], callback: Callable[[], object]) -> Watch:
        watch = Watch(keys, callback, self._new, sorted(keys))
        self._new[watch] = None
        return watch

    def update(self, moved: Iterable[Session]) -> None:
        due, self._new = self._new, {}
        for session in moved if self._by_switch else ():
            due.update(self._by_switch.pop(session.switch, ()))
        for watch in due:
            if self._is_done(watch):
                # Outside the reconciler's turn, since a callback may change what is desired.
                asyncio.get_running_loop().call_soon(_call_back, watch)

    def _is_done(self, watch: Watch) -> bool:
        # Switches take their turns in order, so the last is the one to wait for.
        late = watch.late
        while late and self._sessions[late[-1]].has(watch.keys[late[-1]]):
            late.pop()
        # One that was passed earlier may have lost its rules since.
        watch.late = late = late or sorted(self.late(watch.keys))
        if late:
            watch.among = self._by_switch[late[-1]]
            watch.among[watch] = None
        return not late


def _call_back(watch: Watch) -> None:
    if watch.callback:
        watch.callback()
