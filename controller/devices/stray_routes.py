"""Break before make, for best effort on a direct lossless fabric.

A failure there can change which switches go up toward a leaf and which go down, and old and new routes could
then deadlock together. So every switch first gives up the next hops that are no longer permitted, and only
then does any get a new route. Taking a next hop away never closes a cycle.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from math import gcd
from typing import Protocol

from controller.devices.ordering import Batch, is_best_effort
from controller.devices.session import Session
from controller.model.addresses import Prefix
from controller.model.rules import NextHop, RouteRule, Rule


class Permits(Protocol):
    # Out of reach, with routes that the others have been fitted to.
    frozen: frozenset[int]
    bypassed: frozenset[int]

    def ports(self, switch: int, destination: Prefix) -> set[int]: ...


class StrayRoutes:
    def __init__(self, sessions: Collection[Session]) -> None:
        self._sessions = sessions
        self._permits: Permits | None = None
        # Those not yet seen to keep within the permits. One that does goes on doing so until it is next read.
        self._suspects: set[Session] = set()

    def suspect(self, session: Session) -> None:
        self._suspects.add(session)

    def restrain(
        self, permits: Permits, asker: Session, batch: Batch, unread: Collection[int]
    ) -> tuple[Batch, Session | None]:
        """What may be written in place of the batch, and any switch that the rest of it waits for."""
        if permits is not self._permits:
            self._permits, self._suspects = permits, set(self._sessions)
        if asker in self._suspects:
            trimmed = _trimmed(permits, asker.switch, map(asker.installed.get, asker.dirty))
            if trimmed:
                return trimmed, None
            self._suspects.remove(asker)
        others = {key: rule for key, rule in batch.put.items() if not is_best_effort(key)}
        if len(others) < len(batch.put) and (late := self._first_late(permits, unread)):
            # A route that is to go may be the only one until its successor is in.
            delete = {key: rule for key, rule in batch.delete.items() if not is_best_effort(key)}
            return Batch(others, delete), late
        return batch, None

    def _first_late(self, permits: Permits, unread: Collection[int]) -> Session | None:
        for session in list(self._suspects):
            switch, held = session.switch, list(session.in_doubt.values())
            if switch not in permits.bypassed and not session.dead:
                if session.synced or switch not in permits.frozen:
                    if switch in unread:
                        return session
                    held += map(session.installed.get, session.dirty)
                if _trimmed(permits, switch, held):
                    return session
            self._suspects.remove(session)
        return None


def _trimmed(permits: Permits, switch: int, rules: Iterable[Rule | None]) -> Batch:
    """What takes the next hops that are not permitted out of these rules."""
    batch = Batch()
    for rule in rules:
        if isinstance(rule, RouteRule) and is_best_effort(rule.key):
            ports = permits.ports(switch, rule.destination)
            kept = [hop for hop in rule.next_hops if hop.port in ports]
            if not kept:
                batch.delete[rule.key] = rule
            elif len(kept) < len(rule.next_hops):
                factor = gcd(*(hop.weight for hop in kept))
                hops = tuple(NextHop(port, weight // factor) for port, weight in kept)
                batch.put[rule.key] = rule._replace(next_hops=hops)
    return batch
