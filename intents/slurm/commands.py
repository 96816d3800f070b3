"""What the adapter asks of Slurm, through squeue and scontrol."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from intents.errors import WeftError
from intents.slurm.site import Site

_FIELDS = ("JobID", "HetJobID", "HetJobOffset", "RestartCnt", "TimeLimit", "EndTime", "NodeList")
# Slurm 22.05 gives a job with no limit one of a year.
_NO_LIMIT = ("UNLIMITED", "365-00:00:00")
_HOLDING_NODES = "CONFIGURING,RUNNING,SUSPENDED,STOPPED,RESIZING"
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "LD_LIBRARY_PATH")


class SlurmError(WeftError):
    pass


class RunningJob(NamedTuple):
    """`leader` is the first part of a heterogeneous job, and otherwise the job. No limit is no `end_us`."""

    id: str
    leader: str
    offset: int
    restarts: int
    end_us: int | None
    node_list: str


class Slurm:
    def __init__(self, site: Site) -> None:
        self._site = site

    def running(self, job: str = "") -> dict[str, RunningJob]:
        """The jobs that hold nodes, by id. Given one, Slurm adds its other parts or fellow tasks."""
        layout = ",".join(f"{field}:0|" for field in _FIELDS)
        only = [f"--jobs={job}"] if job else []
        jobs = {}
        for line in self._squeue(f"--states={_HOLDING_NODES}", f"--Format={layout}", *only).splitlines():
            try:
                number, leader, offset, restarts, limit, end, nodes, _ = line.split("|")
                jobs[number] = RunningJob(
                    number,
                    leader if leader.isdigit() else number,
                    int(offset) if offset.isdigit() else 0,
                    int(restarts),
                    int(end) * 1_000_000 if end.isdigit() and limit not in _NO_LIMIT else None,
                    nodes,
                )
            except ValueError:
                raise SlurmError(f"cannot read this line from squeue: {line!r}") from None
        return jobs

    def comments(self, leader: str) -> dict[int, str]:
        """The comment of each part of a heterogeneous job, by id."""
        # A comment may have several lines, so control characters mark the fields.
        text = self._squeue(f"--jobs={leader}", "--format=\x1e%A\x1f%k\x1f")
        return {int(job): comment for job, comment in re.findall("\x1e([0-9]+)\x1f([^\x1f]*)\x1f", text)}

    def tell(self, job: str, text: str) -> None:
        if self._site.set_admin_comment:
            self._run("scontrol", "update", f"JobId={job}", f"AdminComment=weft: {text}"[:1000])

    def hold(self, job: str) -> None:
        """It takes effect once the job is requeued. The job's owner may release it."""
        self._run("scontrol", "uhold", job)

    def defer(self, job: str, seconds: int) -> None:
        self._run("scontrol", "update", f"JobId={job}", f"StartTime=now+{seconds}")

    def _squeue(self, *options: str) -> str:
        return self._run("squeue", "--noheader", "--all", "--local", *options)

    def _run(self, program: str, *arguments: str) -> str:
        # Variables such as SQUEUE_USERS would hide jobs, whose bookings would then be released.
        env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
        path = self._site.slurm_bin / program
        try:
            result = subprocess.run(
                [path, *(argument.encode(errors="replace") for argument in arguments)],
                env=env | {"SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=self._site.call_timeout_us / 1e6,
            )
        except OSError as error:
            raise SlurmError(f"cannot run {path}: {error.strerror}; check SlurmBin") from None
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{program} did not answer in time") from None
        if result.returncode:
            raise SlurmError(f"{program} failed: {result.stderr.strip() or result.stdout.strip()}")
        return result.stdout
