"""What the adapter asks of Slurm, through squeue and scontrol."""

from __future__ import annotations

import os
import re
import subprocess
from typing import NamedTuple

from intents.errors import WeftError
from intents.slurm.site import Site

_FIELDS = "State,JobID,HetJobID,HetJobOffset,RestartCnt,TimeLimit,EndTime,NodeList,NumTasks,Partition"
# Slurm 22.05 gives a job with no limit one of a year.
_NO_LIMIT = ("UNLIMITED", "365-00:00:00")
# squeue shows a flag, such as SIGNALING, in place of the state, and releases add flags. So this lists what
# cannot be running, and anything else counts as running.
_NOT_RUNNING = frozenset(
    {
        *("PENDING", "REQUEUED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT", "COMPLETING", "STAGE_OUT"),
        *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"),
        "OUT_OF_MEMORY",
    }
)
_DEFAULT_REQUEUE_DELAY_S = 120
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
    tasks: int
    partition: str


class Slurm:
    def __init__(self, site: Site) -> None:
        self._site = site

    def running(self, job: str = "") -> dict[str, RunningJob]:
        """The jobs that may be running, by id. Given one, Slurm adds its other parts or fellow tasks."""
        layout = ",".join(f"{field}:0|" for field in _FIELDS.split(","))
        only = [f"--jobs={job}"] if job else []
        jobs = {}
        for line in self._squeue("--states=all", f"--Format={layout}", *only).splitlines():
            state, *fields = line.split("|")
            if state in _NOT_RUNNING:
                continue
            try:
                number, leader, offset, restarts, limit, end, nodes, tasks, partition, _ = fields
                jobs[number] = RunningJob(
                    number,
                    leader if leader.isdigit() else number,
                    int(offset) if offset.isdigit() else 0,
                    int(restarts),
                    int(end) * 1_000_000 if end.isdigit() and limit not in _NO_LIMIT else None,
                    nodes,
                    int(tasks) if tasks.isdigit() else 0,
                    partition,
                )
            except ValueError:
                raise SlurmError(f"cannot read this line from squeue: {line!r}") from None
        return jobs

    def comments(self, leader: str) -> dict[int, str]:
        """The comment of each part of a heterogeneous job, by id."""
        # A comment may have several lines, so control characters mark the fields.
        text = self._squeue(f"--jobs={leader}", "--format=\x1e%A\x1f%k\x1f")
        return {int(job): comment for job, comment in re.findall("\x1e([0-9]+)\x1f([^\x1f]*)\x1f", text)}

    def settings(self) -> dict[str, str]:
        """slurmctld's configuration and version."""
        text = self._run("scontrol", "show", "config")
        return {key: value.strip() for key, value in re.findall(r"^(\w+) *=(.*)$", text, re.MULTILINE)}

    def requeue_delay_s(self) -> int:
        """How long Slurm makes an ordinary job wait after a requeue."""
        settings = self.settings()
        for key, option in (("SchedulerParameters", "requeue_delay"), ("AuthInfo", "cred_expire")):
            if match := re.search(rf"\b{option}=([0-9]+)", settings.get(key, ""), re.IGNORECASE):
                return int(match[1])
        return _DEFAULT_REQUEUE_DELAY_S

    def topology_of(self, partition: str) -> str:
        """Empty for the cluster's default topology."""
        match = re.search(r"(?:^|\s)Topology=(\S+)", self._run("scontrol", "show", "partition", partition))
        return match[1] if match else ""

    def topology_units(self, topology: str) -> list[dict[str, str]]:
        """Its switches, blocks or rings, in Slurm's order. A flat topology has none."""
        text = self._run("scontrol", "show", "topology", *filter(None, [topology]))
        units = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in text.splitlines())
        return list(filter(None, units))

    def ranks_by_name(self, topology: str) -> bool:
        """Whether this flat topology has `alpha_step_rank`."""
        import yaml

        text = self._run("scontrol", "show", "topoconf")
        try:
            # Slurm puts the default topology first.
            named = [each for each in yaml.safe_load(text) or () if topology in ("", each["topology"])]
            flat = named[0].get("flat") if named else None
        except (yaml.YAMLError, TypeError, KeyError, AttributeError):
            raise SlurmError("cannot read what `scontrol show topoconf` printed") from None
        return isinstance(flat, dict) and bool(flat.get("alpha_step_rank"))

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
