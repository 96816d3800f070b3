"""Releases a job's booking, and keeps a requeued job waiting until it is worth trying again."""

from __future__ import annotations

import time

from intents.slurm.commands import Slurm
from intents.slurm.logs import tolerating
from intents.slurm.records import HookOutcome, Record, Records
from intents.slurm.release import release
from intents.slurm.site import Site
from intents.syntax.units import parse_time_us

_SHORTEST_PAUSE_S = 5


def run_epilog(site: Site, job: str) -> None:
    # The record names the booking: by now, Slurm has already counted a requeue's restart.
    records = Records(site)
    record = records.read(job)
    if record is None:
        return
    if record.outcome == HookOutcome.REQUEUED:
        # Only a pending job has a start time to change, so the prolog could not do this.
        with tolerating():
            _put_off(Slurm(site), record)
    if record.intent:
        with site.connect() as weft:
            records.write(release(weft, record))


def _put_off(slurm: Slurm, record: Record) -> None:
    """Slurm skips its own pause for `--requeue=expedite`, and for a job whose start time is set."""
    wait_s = _SHORTEST_PAUSE_S
    with tolerating():
        wait_s = max(wait_s, slurm.requeue_delay_s())
    if record.earliest_start:
        wait_s = max(wait_s, int(parse_time_us(record.earliest_start) / 1e6 - time.time()))
    slurm.defer(record.label, wait_s + 2)
