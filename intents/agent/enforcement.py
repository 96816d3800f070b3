"""Keeps the kernel in step with a policy, whatever becomes of the controller."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from ipaddress import IPv4Address

from intents.agent import queues, system, table
from intents.agent.queues import HtbClass, Qdiscs
from intents.agent.ruleset import BoundNic, Lifelines, Ruleset
from intents.agent.system import AgentError, HostInterface
from intents.agent.table import TableReading
from intents.proto.weft.v1.agent_service_pb2 import HostPolicy, NicPolicy, NicReport

log = logging.getLogger(__name__)

_AUDIT_S = 5.0


class HostEnforcer:
    def __init__(self, queueing: bool, lifelines: Callable[[], Lifelines] = Lifelines) -> None:
        # None until there is one. Until then, whatever an earlier agent left in the kernel stays.
        self.policy: HostPolicy | None = None
        self._queueing = queueing
        self._lifelines = lifelines
        # By port.
        self._problems: dict[int, str] = {}
        # What the kernel had just after the last change.
        self._rules: list[object] = []
        self._devices: object = None
        self._audit_at = 0.0

    def apply(self, policy: HostPolicy) -> None:
        """What goes wrong is in the next report, and is tried again at each audit."""
        self.policy, earlier = policy, self._problems
        self._problems, self._audit_at = {}, time.monotonic() + _AUDIT_S
        try:
            self._write(policy)
            self._rules, self._devices = TableReading().rules, self._read_devices()
        except AgentError as error:
            self._problems = {nic.port: str(error) for nic in policy.nics} or {0: str(error)}
        for problem in set(self._problems.values()) - set(earlier.values()):
            log.error("%s", problem)

    def report(self) -> list[NicReport]:
        """Also puts back what somebody else has removed or changed."""
        if (policy := self.policy) is None:
            return []
        try:
            reading = TableReading()
            if self._needs_repair(reading):
                self.apply(policy)
                reading = TableReading()
        except AgentError as error:
            return [NicReport(port=nic.port, problem=str(error)) for nic in policy.nics]
        reports = [reading.report(nic) for nic in policy.nics]
        for report in reports:
            report.problem = self._problems.get(report.port, "")
        return reports

    def _needs_repair(self, reading: TableReading) -> bool:
        if is_due := time.monotonic() >= self._audit_at:
            self._audit_at = time.monotonic() + _AUDIT_S
        if self._problems:
            return is_due
        if has_drifted := reading.rules != self._rules or (is_due and self._read_devices() != self._devices):
            log.warning("the host's rules, queues or interfaces have changed; applying the policy again")
        return has_drifted

    def _read_devices(self) -> object:
        addresses = {nic.address for nic in self.policy.nics} if self.policy else set()
        own, found = Qdiscs().own, [each for each in system.interfaces() if each.addresses & addresses]
        return found, [sorted(queues.listing(each).splitlines()) for each in found if each.name in own]

    def _write(self, policy: HostPolicy) -> None:
        """Classes come before the rules that use them, and go after. The rules change in one transaction."""
        qdiscs, interfaces = Qdiscs(), system.interfaces()
        bound: list[BoundNic] = []
        queued: dict[HostInterface, dict[int, HtbClass]] = {}
        for nic in policy.nics:
            interface, by_tag = None, None
            try:
                interface = _interface_of(nic, interfaces, bound)
                # HTB has one lock, which a NIC with nothing booked need not pay for.
                if self._queueing and nic.bookings:
                    qdiscs.check_free(interface)
                    minors = queues.stream_classes(nic)
                    classes = queues.classes_of(nic, minors)
                    queues.put(interface, classes, interface.name in qdiscs.own)
                    by_tag, queued[interface] = minors, classes
            except AgentError as error:
                self._problems[nic.port] = str(error)
            if interface:
                bound.append(BoundNic(nic, interface, by_tag))
        if bound:
            is_fenced = any(nic.trusted or any(each.trusted for each in nic.bookings) for nic in policy.nics)
            TableReading().replace_with(
                Ruleset(policy, bound, self._lifelines() if is_fenced else Lifelines())
            )
        else:
            table.remove()
        for interface, classes in queued.items():
            queues.prune(interface, classes)
        for name in Qdiscs().own - {interface.name for interface in queued}:
            queues.remove(name)


def remove_everything() -> None:
    table.remove()
    for name in Qdiscs().own:
        queues.remove(name)


def _interface_of(nic: NicPolicy, interfaces: list[HostInterface], bound: list[BoundNic]) -> HostInterface:
    for interface in interfaces:
        if nic.address in interface.addresses:
            if any(each.interface == interface for each in bound):
                raise AgentError(f"{interface.name} has the addresses of two of the topology's NICs")
            return interface
    raise AgentError(f"no interface has {IPv4Address(nic.address)}, the address of NIC {nic.port}")
