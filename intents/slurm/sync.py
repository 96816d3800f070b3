"""Keeps bookings in step with the jobs that Slurm is running."""

from __future__ import annotations

import time
from collections import defaultdict

from intents.answers import FINAL_STATES, Booking
from intents.client import Client
from intents.model import State
from intents.slurm.commands import RunningJob, Slurm
from intents.slurm.logs import log, tolerating
from intents.slurm.prolog import booked_end_us
from intents.slurm.records import Record, Records, run_of
from intents.slurm.release import release
from intents.slurm.site import Site
from intents.syntax.units import format_time

_LIVE = frozenset(State) - FINAL_STATES
_PRUNE_EVERY_S = 3600


class Sync:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._slurm, self._records = Slurm(site), Records(site)
        self._next_prune = time.monotonic()
        # By booking: the end that was refused, so that the user is told once.
        self._refused: dict[str, int | None] = {}

    def run_once(self) -> None:
        """Raises, having released nothing, if Weft or Slurm does not answer."""
        with self._site.connect() as weft:
            # Bookings are read first: their jobs were already running, so squeue cannot miss one.
            bookings = [
                (booking, *run)
                for booking in weft.bookings(states=_LIVE)
                if (run := run_of(self._site.cluster, booking.name))
            ]
            jobs = self._slurm.running() if bookings else {}
            parts: dict[str, list[RunningJob]] = defaultdict(list)
            for job in jobs.values():
                parts[job.leader].append(job)
            for booking, number, restarts in bookings:
                with tolerating():
                    if number in jobs and jobs[number].restarts == restarts:
                        self._follow(weft, booking, number, parts[jobs[number].leader])
                    else:
                        self._release(weft, booking, number, is_rerun=number in jobs)
        self._refused = {each.id: self._refused[each.id] for each, *_ in bookings if each.id in self._refused}
        if time.monotonic() >= self._next_prune:
            self._next_prune = time.monotonic() + _PRUNE_EVERY_S
            self._records.prune(self._site.keep_records_us, set(jobs))

    def _release(self, weft: Client, booking: Booking, job: str, is_rerun: bool) -> None:
        weft.cancel(booking.id, tenant=booking.tenant)
        log(f"released {booking.name}, whose job has ended")
        # The record of a job that runs again is its prolog's to write.
        if not is_rerun and (record := self._record_of(booking, job)):
            self._records.write(release(weft, record))

    def _follow(self, weft: Client, booking: Booking, job: str, parts: list[RunningJob]) -> None:
        record = self._record_of(booking, job)
        # With no record, the prolog is still at work, or JobDir has failed.
        if not (record.follows_limit if record else booking.intent.duration_us is None):
            return
        end_us = booked_end_us(parts, self._site, time.time_ns() // 1000)
        if self._same_end(end_us, booking.end_us):
            return
        decision = weft.amend(
            booking.id, end_us=end_us, until_cancelled=end_us is None, tenant=booking.tenant
        )
        if decision.admitted:
            log(f"{booking.name} now ends {_when(end_us)}")
            if booking.id not in self._refused:
                return
            del self._refused[booking.id]
            self._tell(record, "", f"extended; it ends {_when(end_us)}")
        elif booking.id not in self._refused or not self._same_end(self._refused[booking.id], end_us):
            self._refused[booking.id] = end_us
            message = f"cannot be extended, so it still ends {_when(booking.end_us)}: {decision.message}"
            log(f"{booking.name} {message}")
            self._tell(record, decision.reason, message)

    def _same_end(self, one_us: int | None, other_us: int | None) -> bool:
        if one_us is None or other_us is None:
            return one_us == other_us
        return abs(one_us - other_us) <= self._site.grace_us // 4

    def _record_of(self, booking: Booking, job: str) -> Record | None:
        with tolerating():
            record = self._records.read(job)
            if record and record.intent == booking.name:
                return record
        return None

    def _tell(self, record: Record | None, reason: str, message: str) -> None:
        if record:
            self._records.write(record._replace(reason=reason, message=message))
            self._slurm.tell(record.label, f"{record.outcome}: {message}")


def _when(end_us: int | None) -> str:
    return "with its job" if end_us is None else f"at {format_time(end_us - end_us % 1_000_000)}"
