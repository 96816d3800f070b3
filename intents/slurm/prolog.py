"""Books a job's network before its script runs, or applies the site's policy."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import NamedTuple

from intents.answers import Booking, Decision
from intents.client import Client
from intents.client.errors import AlreadyExists, ApiError, PermissionDenied
from intents.errors import InputError, WeftError
from intents.launch.environment import job_environment
from intents.launch.percentages import with_booked_rates
from intents.model import Intent
from intents.slurm.commands import RunningJob, Slurm, SlurmError
from intents.slurm.logs import log, tolerating
from intents.slurm.records import HookOutcome, Record, Records, booking_name
from intents.slurm.release import release
from intents.slurm.request import on_allocation, parse_request
from intents.slurm.site import Policy, Site
from intents.slurm.task_order import TaskOrders
from intents.slurm.task_prolog import job_script
from intents.syntax import hostlist
from intents.syntax.units import format_rate, format_time

# For how long a job is booked when Slurm did not say. The sync service corrects it.
_PROVISIONAL_US = 600_000_000
_OUTCOMES = {
    Policy.REQUEUE: HookOutcome.REQUEUED,
    Policy.HOLD: HookOutcome.HELD,
    Policy.BEST_EFFORT: HookOutcome.BEST_EFFORT,
}


class Allocation(NamedTuple):
    # Each in the order of its tasks.
    parts: list[list[str]]
    end_us: int | None
    caveats: tuple[str, ...] = ()


def booked_end_us(parts: Iterable[RunningJob], site: Site, now_us: int) -> int | None:
    """A job outlives its limit while Slurm ends it, or if the site lets it, so the end stays ahead of now."""
    ends = [part.end_us for part in parts]
    return None if None in ends else max(now_us, *filter(None, ends)) + site.grace_us


class Prolog:
    def __init__(self, site: Site, env: Mapping[str, str], request: str) -> None:
        self._site, self._env = site, env
        self._slurm, self._records = Slurm(site), Records(site)
        self._job = label = env["SLURM_JOB_ID"]
        self._leader = env.get("SLURM_HET_JOB_ID", self._job)
        self._offset = int(env.get("SLURM_HET_JOB_OFFSET", 0))
        self._restarts = int(env.get("SLURM_JOB_RESTART_COUNT", 0))
        # The id of an array's last task is also the array's, and scontrol would change every task.
        if "SLURM_ARRAY_TASK_ID" in env:
            label = f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        elif self._offset:
            label = f"{self._leader}+{self._offset}"
        account = env.get("SLURM_JOB_ACCOUNT", "")
        self._record = Record(self._job, label, request, "" if account == "(null)" else account)
        self._earlier: Record | None = None

    def run(self) -> bool:
        """True if the job may start."""
        if self._repeats_an_earlier_part():
            return True
        with tolerating():
            self._earlier = self._records.read(self._job)
        try:
            self._book()
        except InputError as error:
            self._fail(self._site.on_invalid, "INVALID_REQUEST", str(error))
        except PermissionDenied as error:
            # The site must put a token's role right, and its users should not be held for that.
            policy = self._site.on_unreachable if error.reason == "WRONG_ROLE" else self._site.on_invalid
            self._fail(policy, error.reason, str(error))
        except WeftError as error:
            reason = error.reason if isinstance(error, ApiError) else "UNREACHABLE"
            self._fail(self._site.on_unreachable, reason, str(error))

        record = self._record
        with tolerating():
            self._records.write(record)
        if record.outcome != HookOutcome.BOOKED or self._earlier:
            summary = f"{record.outcome}: {record.message}"
            log(f"job {record.label}: {summary}")
            with tolerating():
                self._slurm.tell(record.label, summary)
        return record.outcome in (HookOutcome.BOOKED, HookOutcome.BEST_EFFORT)

    def _repeats_an_earlier_part(self) -> bool:
        """sbatch copies a comment to the later parts of a heterogeneous job, and each has a prolog."""
        if not self._offset:
            return False
        try:
            comments = self._slurm.comments(self._leader)
            own = comments.get(int(self._job))
            return any(comment == own for job, comment in comments.items() if job < int(self._job))
        except SlurmError as error:
            log(str(error))
            return True

    def _book(self) -> None:
        asked = parse_request(self._record.request, self._site)
        allocation = self._allocation()
        intent = on_allocation(asked, allocation.parts, self._site)
        if intent is None:
            self._update(reason="ONE_NODE", message="a job on one node sends nothing through the fabric")
            return
        intent = replace(intent, name=booking_name(self._site.cluster, self._job, self._restarts))
        self._update(follows_limit=intent.until_cancelled)
        if intent.until_cancelled and allocation.end_us is not None:
            intent = replace(intent, until_cancelled=False, end_us=allocation.end_us)

        with self._connect() as weft:
            if self._earlier and self._earlier.intent not in ("", intent.name):
                release(weft, self._earlier)
            # A call that times out may still have booked, so the epilog must know the name.
            self._update(intent=intent.name)
            try:
                answer = weft.create(intent, tenant=self._record.tenant)
            except AlreadyExists:
                answer = self._adopt(weft, intent)
            if answer.booking is None:
                self._refused(answer)
            else:
                self._activate(weft, answer.booking, allocation)

    def _connect(self) -> Client:
        try:
            return self._site.connect()
        except InputError as error:
            # An unreadable token is the site's fault, not the request's.
            raise WeftError(str(error)) from None

    def _allocation(self) -> Allocation:
        now_us = time.time_ns() // 1000
        nodes = hostlist.expand(self._env["SLURM_JOB_NODELIST"])
        heterogeneous = "SLURM_HET_JOB_ID" in self._env
        try:
            jobs = self._slurm.running(self._leader).values()
            parts = sorted((job for job in jobs if job.leader == self._leader), key=lambda job: job.offset)
            if not parts:
                raise SlurmError(f"squeue does not list job {self._leader} as running")
        except SlurmError as error:
            if heterogeneous:
                raise
            log(str(error))
            return Allocation([nodes], now_us + _PROVISIONAL_US)
        node_lists = [hostlist.expand(part.node_list) for part in parts] if heterogeneous else [nodes]
        orders = list(map(TaskOrders(self._slurm).of, parts, node_lists))
        return Allocation(
            [order.nodes for order in orders],
            booked_end_us(parts, self._site, now_us),
            tuple(dict.fromkeys(order.caveat for order in orders if order.caveat)),
        )

    def _adopt(self, weft: Client, intent: Intent) -> Decision:
        """A restarted slurmctld runs an unfinished prolog again."""
        booking = weft.get(intent.name, tenant=self._record.tenant)
        ends = {key: getattr(booking.intent, key) for key in ("duration_us", "end_us", "until_cancelled")}
        same_request = self._earlier is None or self._earlier.request == self._record.request
        if same_request and booking.intent == replace(with_booked_rates(intent, booking.intent), **ends):
            return Decision(name=booking.name, admitted=True, booking=booking)
        weft.cancel(booking.id, tenant=booking.tenant)
        return weft.create(intent, tenant=self._record.tenant)

    def _activate(self, weft: Client, booking: Booking, allocation: Allocation) -> None:
        try:
            # It starts later than now if circuits must be set up, or if its victims have notice.
            timeout_s = (self._site.install_timeout_us + max(booking.start_us - booking.created_us, 0)) / 1e6
            booking = weft.wait(booking.id, timeout_s=timeout_s, tenant=booking.tenant)
            orders = weft.ranks.of(booking.id, tenant=booking.tenant)
        except WeftError:
            with suppress(WeftError):
                weft.cancel(booking.id, tenant=booking.tenant)
            raise
        nodes = {node for part in allocation.parts for node in part}
        # The site's shared hosts run none of the job's ranks.
        own = [order for order in orders if any(host.name in nodes for host in order.hosts)]
        with tolerating():
            environment = job_environment(booking, own)
            if environment.ordered:
                environment = replace(environment, notes=environment.notes + allocation.caveats)
            self._records.write_environment(self._job, job_script(environment))
        ranks = list(map(asdict, orders))
        message = f"{', '.join(map(format_rate, booking.held_bps))}, {booking.assurance}"
        self._update(
            outcome=HookOutcome.BOOKED, message=message, enforced_by=booking.enforced_by, ranks=ranks
        )

    def _refused(self, decision: Decision) -> None:
        policy, message = self._site.on_refusal, decision.message
        self._update(intent="")
        if decision.max_bandwidth_bps:
            message += f"; {format_rate(decision.max_bandwidth_bps)} would fit now"
        if decision.earliest_start_us is not None:
            self._update(earliest_start=format_time(decision.earliest_start_us))
            message += f"; all of it from {self._record.earliest_start}"
        elif policy is Policy.REQUEUE and not decision.blockers:
            # Waiting will not help. Other nodes might, but not for ever.
            tries = self._earlier.futile_requeues if self._earlier else self._restarts
            if tries < self._site.max_futile_requeues:
                self._update(futile_requeues=tries + 1)
            else:
                policy = Policy.HOLD
        self._fail(policy, decision.reason, message)

    def _fail(self, policy: Policy, reason: str, message: str) -> None:
        if policy is Policy.HOLD:
            try:
                self._slurm.hold(self._record.label)
            except SlurmError as error:
                # Unheld, it would be requeued for ever.
                log(str(error))
                policy = Policy.BEST_EFFORT
        self._update(outcome=_OUTCOMES[policy], reason=reason, message=message)

    def _update(self, **fields: object) -> None:
        self._record = self._record._replace(**fields)  # type: ignore[arg-type]
