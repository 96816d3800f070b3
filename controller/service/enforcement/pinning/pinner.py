"""Follows the running grants that hash, reads their leaves, and has the installer put in what is learned."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Set
from functools import cached_property, partial

import numpy as np

from controller.compiler.grants import LearnedPins, may_be_pinned_late
from controller.model.arrays import Ints
from controller.model.counters import CounterSample
from controller.model.fabric import TableSpace
from controller.model.records import Changes, Document, IntentRecord
from controller.model.rules import MAX_PINS
from controller.planning.admission.table_space import bookable_space
from controller.planning.arrays import summed
from controller.planning.routing.graph import Graph
from controller.service.enforcement.pinning.job import PinnedJob, fingerprint
from controller.service.enforcement.pinning.readings import Interval, NicFinder, interval_between
from controller.service.enforcement.switches import Switches
from controller.service.signals import Signal
from controller.service.state import status as states
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.service.telemetry.counters import CounterPoller
from controller.store.data_dictionary import DocumentKind
from controller.telemetry.job_monitor import ReadingPair
from intents.model import Assurance

REASON = "COLLISIONS"
# Readings in a row before the condition is set, and before it is cleared.
_TO_SET, _TO_CLEAR = 4, 6
_CLASSIFIERS = TableSpace._fields.index("classifiers")


class Pinner:
    def __init__(self, writer: Writer, switches: Switches, counters: CounterPoller) -> None:
        # With an intent's number, each time that a reading of all its leaves has been acted on.
        self.looked: Signal[[int]] = Signal()
        # With an intent's number, when its pins have changed.
        self.repinned: Signal[[int]] = Signal()
        # With an intent's number, when it is worth reading again soon.
        self.unsettled: Signal[[int]] = Signal()
        self._writer = writer
        self._counters = counters
        self._switches = switches
        self._jobs: dict[int, PinnedJob] = {}
        self._stored = {int(key): body for key, body in writer.store.documents(DocumentKind.PINS).items()}
        # By intent, what is still to be stored. None deletes.
        self._unsaved: dict[int, Document | None] = {}
        self._samples: dict[int, tuple[int, CounterSample]] = {}
        self._intervals: dict[int, Interval] = {}
        # By intent, where it has just been read closely.
        self._own_intervals: dict[int, dict[int, Interval]] = {}
        self._readers: dict[int, set[int]] = {}
        self._polled: set[int] = set()
        self._due: set[int] = set()
        self._wake, self._dirty = asyncio.Event(), asyncio.Event()
        self._conditions: dict[int, str] = {}
        self._started = False
        writer.committed.listen(self._follow)
        counters.listen(self._sampled, self.wanted)

    def start(self) -> None:
        """Until this, as on a standby, it has only the pins that are stored, and stores nothing."""
        self._started, intents = True, self._writer.cache.intents
        for number in self._stored.keys() - intents.keys():
            self._store(number, None)
        self._review(intents)

    def adopt(self, changes: Changes) -> None:
        """Before the cache takes in another controller's commit."""
        for number in changes.grants:
            self._drop(number)
        for (kind, key), document in changes.documents.items():
            if kind == DocumentKind.PINS:
                self._drop(number := int(key))
                self._stored.pop(number, None)
                if document:
                    self._stored[number] = document
                self.repinned.emit(number)

    @property
    def following(self) -> Set[int]:
        return self._jobs.keys()

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self._writer.fabric)

    @cached_property
    def _finder(self) -> NicFinder:
        return NicFinder(self._writer.fabric)

    def learned_pins(self, record: IntentRecord) -> LearnedPins | None:
        return job.learned if (job := self._job_of(record)) else None

    def _job_of(self, record: IntentRecord) -> PinnedJob | None:
        """Starts to follow a running grant whose flows can collide, or stops following one."""
        number, cache = record.number, self._writer.cache
        job, grant = self._jobs.get(number), cache.grants.get(number)
        runs = grant and grant.lanes and states.is_running(record, self._writer.clock())
        if not (
            grant
            and runs
            and (grant.assurance is Assurance.STATISTICAL or may_be_pinned_late(self._writer.fabric, grant))
        ):
            self._drop(number)
            return None
        if job and (
            job.grant is grant
            or (job.grant.assurance is grant.assurance and job.fingerprint == fingerprint(grant))
        ):
            job.grant = grant
            return job
        document = None if job else self._stored.get(number)
        self._drop(number)
        job = self._jobs[number] = PinnedJob(self._graph, grant, record.intent.max_latency_ns)
        if document:
            job.restore(document)
            self._store(number, document)
        for leaf in job.leaves:
            self._readers.setdefault(leaf, set()).add(number)
        return job

    def _drop(self, number: int) -> None:
        if number in self._stored:
            self._store(number, None)
        if job := self._jobs.pop(number, None):
            for leaf in job.leaves:
                self._readers[leaf].discard(number)
                if not self._readers[leaf]:
                    del self._readers[leaf]

    def _review(self, records: Mapping[int, IntentRecord]) -> None:
        for number, record in records.items():
            if (
                (number in self._jobs or _has_condition(record))
                and not self._job_of(record)
                and _has_condition(record)
                and self._started
            ):
                self._conditions[number] = ""
                self._dirty.set()

    def _follow(self, changes: Changes) -> None:
        self._review(changes.intents)
        # Learned pins live in table space that nobody has booked, and leave when somebody does.
        if self._started and changes.intents and any(job.learned for job in self._jobs.values()):
            touched = [self._writer.cache.grants.get(number) for number in changes.intents]
            switches = {switch for grant in touched if grant for switch in grant.switches.tolist()}
            for job in self._jobs.values():
                if job.learned and not switches.isdisjoint(job.switches) and self._overflows(job):
                    self._install(job)

    def wanted(self) -> set[int]:
        """None on a large fabric, where it goes by the sweep and by the intents that are read closely."""
        if self._counters.sweeps_slowly:
            return set()
        wanted = set(self._readers).union(*(job.switches for job in self._jobs.values() if job.suspect))
        for stale in self._samples.keys() - wanted:
            del self._samples[stale]
            self._intervals.pop(stale, None)
        self._polled = wanted
        return wanted

    def read_closely(self, number: int, readings: Mapping[int, ReadingPair]) -> None:
        if (job := self._jobs.get(number)) is None:
            return
        intervals = self._own_intervals[number] = {}
        for switch, (before, after) in readings.items():
            intervals[switch] = interval_between(before.sample, after.sample, after.now_us - before.now_us)
            if switch in job.leaves:
                # So that the sweep does not bring back older traffic.
                self._samples[switch] = after.now_us, after.sample
        self._due.add(number)
        self._wake.set()

    def _needs(self, switch: int) -> bool:
        if not self._counters.sweeps_slowly:
            return switch in self._polled
        return switch in self._readers or bool(self._jobs and switch not in self._writer.fabric.leaf_prefix)

    def _sampled(self, switch: int, now_us: int, sample: CounterSample) -> None:
        if not self._needs(switch):
            self._samples.pop(switch, None)
            self._intervals.pop(switch, None)
            return
        before = self._samples.get(switch)
        if before and before[0] == now_us:
            return
        self._samples[switch] = now_us, sample
        if before is None or before[0] > now_us:
            return
        self._intervals[switch] = interval_between(before[1], sample, now_us - before[0])
        # A leaf that is out of reach must not hold up the others.
        status = self._switches.reconciler.status
        for number in self._readers.get(switch, ()):
            job = self._jobs[number]
            job.unread.discard(switch)
            if not any(status(leaf).synced for leaf in job.unread):
                self._due.add(number)
                self._wake.set()

    async def learn(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            due, self._due = self._due, set()
            for number in sorted(due):
                own = self._own_intervals.pop(number, None)
                if (job := self._jobs.get(number)) and (own or job.unread != job.leaves):
                    await self._look_at(job, own)
                    self.looked.emit(number)

    async def _look_at(self, job: PinnedJob, own: dict[int, Interval] | None) -> None:
        intervals = own or self._intervals
        for leaf in job.leaves:
            if leaf not in intervals or (not own and leaf in job.unread):
                intervals[leaf] = Interval()
        number, job.unread = job.grant.number, set(job.leaves)
        if job.may_inherit:
            job.may_inherit = states.acknowledged_version(self._writer.cache.intents[number]) is None
            return
        reading = job.reading(intervals, self._finder)
        collision, changed = job.collision(intervals, self._finder, reading), False
        if job.pinner:
            loads = (each.pinner.load for each in self._jobs.values() if each.pinner and each is not job)
            changed = await asyncio.to_thread(
                job.pinner.learn, reading, bool(collision), summed(loads if collision else ())
            )
            # Pairs that are pinned within their room cannot be colliding.
            collision *= not job.pinner.is_fitting
        if self._jobs.get(number) is not job:
            return
        if changed:
            self._install(job)
            # Collisions on the old pins say nothing against the new ones.
            job.streak = min(job.streak, 0)
        else:
            job.streak = max(job.streak, 0) + 1 if collision else min(job.streak, 0) - 1
        flagged = _has_condition(self._writer.cache.intents[number])
        if changed or bool(collision) != flagged:
            self.unsettled.emit(number)
        if job.streak <= -_TO_CLEAR if flagged else job.streak >= _TO_SET:
            self._conditions[number] = collision
            self._dirty.set()

    def _install(self, job: PinnedJob) -> None:
        assert job.pinner
        job.name_pins()
        for level in range(3):
            if not self._overflows(job):
                break
            job.pinner.forget(level)
            job.name_pins()
        self.repinned.emit(job.grant.number)
        self._store(job.grant.number, job.document())

    def _overflows(self, job: PinnedJob) -> bool:
        switches = job.space[0]
        if not len(switches):
            return False
        writer = self._writer
        used = np.zeros((len(writer.fabric.names), len(TableSpace._fields)), np.int64)
        spaces: list[tuple[Ints, Ints]] = [each.space for each in self._jobs.values() if len(each.space[0])]
        now_us = writer.clock()
        running = (
            writer.cache.grants[n]
            for n, each in writer.cache.intents.items()
            if states.is_running(each, now_us)
        )
        for where, space in (*spaces, *((grant.switches, grant.switch_space) for grant in running)):
            used[where] += space
        limits = bookable_space(writer.fabric, switches)
        limits[:, _CLASSIFIERS] = limits[:, _CLASSIFIERS].clip(max=MAX_PINS)
        return bool(((used[switches] > limits) & (job.space[1] > 0)).any())

    def _store(self, number: int, document: Document | None) -> None:
        """So that a controller that restarts does not take a running job's pins away."""
        if not self._started:
            return
        self._unsaved[number] = document
        self._stored.pop(number, None)
        if document:
            self._stored[number] = document
        self._dirty.set()

    async def save(self) -> None:
        while True:
            if self._unsaved or self._conditions:
                work = partial(_write, self._unsaved, self._conditions)
                self._unsaved, self._conditions = {}, {}
                await self._writer.transact_with_retry(work)
            else:
                await self._dirty.wait()
                self._dirty.clear()


def _has_condition(record: IntentRecord) -> bool:
    return any(each.reason == REASON for each in states.conditions_of(record))


def _write(documents: dict[int, Document | None], collisions: dict[int, str], tx: Transaction) -> None:
    for number, document in documents.items():
        tx.put_document(DocumentKind.PINS, str(number), document)
    for number, message in collisions.items():
        if message:
            tx.set_condition(number, REASON, message, Effect.DEGRADE)
        else:
            tx.clear_condition(number, REASON)
