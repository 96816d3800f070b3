"""Releases a job's booking, or keeps a refused job waiting until the time on offer."""

from __future__ import annotations

import time

from intents.slurm.commands import Slurm
from intents.slurm.records import HookOutcome, Records
from intents.slurm.release import release
from intents.slurm.site import Site
from intents.syntax.units import parse_time_us


def run_epilog(site: Site, job: str) -> None:
    # The record names the booking: by now, Slurm has already counted a requeue's restart.
    records = Records(site)
    record = records.read(job)
    if record is None:
        return
    if record.outcome == HookOutcome.REQUEUED and record.earliest_start:
        # Only a pending job has a start time to change, so the prolog could not do this.
        wait_s = parse_time_us(record.earliest_start) / 1e6 - time.time()
        if wait_s > 0:
            Slurm(site).defer(record.label, int(wait_s) + 2)
    elif record.intent:
        with site.connect() as weft:
            records.write(release(weft, record))
