"""The agent's loop: report, hear of any new policy, apply it."""

from __future__ import annotations

import logging
import random
import socket
import time
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NoReturn

from intents.agent import system
from intents.agent.enforcement import HostEnforcer
from intents.agent.ruleset import Lifelines
from intents.agent.state import AgentFolder
from intents.client.connection import Connection
from intents.client.errors import ApiError, PermissionDenied
from intents.proto.weft.v1.agent_service_pb2 import HostPolicy, SyncHostRequest
from intents.proto.weft.v1.agent_service_pb2_grpc import AgentServiceStub

log = logging.getLogger(__name__)

_TIMEOUT_S = 15.0
_RETRY_S = 1.0


class HostAgent:
    def __init__(self, folder: AgentFolder, queueing: bool) -> None:
        self._folder = folder
        self._enforcer = HostEnforcer(queueing, self._lifelines)
        self._connection: Connection | None = None
        self._obstacle = ""

    def run(self) -> NoReturn:
        if stored := self._folder.load():
            self._adopt(stored)
        while True:
            if self._enforcer.policy and _drop_ended(self._enforcer.policy):
                self._adopt(self._enforcer.policy)
            try:
                self._sync()
            except PermissionDenied:
                raise
            except ApiError as error:
                if self._obstacle != error.reason:
                    log.warning("the rules in force stay: %s", error)
                self._obstacle = error.reason
                if self._connection:
                    self._connection.close()
                self._connection = None
                # So that a cluster's agents do not all come back at one instant.
                time.sleep(_RETRY_S * random.uniform(0.5, 1.5))

    def _sync(self) -> None:
        reports, policy = self._enforcer.report(), self._enforcer.policy
        request = SyncHostRequest(version=policy.version if policy else "", nics=reports)
        response = self._connect().stub(AgentServiceStub).SyncHost(request)
        if self._obstacle:
            log.info("the controller answers again")
            self._obstacle = ""
        if response.HasField("policy"):
            _shift(response.policy, time.time_ns() - response.now.ToNanoseconds())
            self._adopt(response.policy)

    def _connect(self) -> Connection:
        self._connection = self._connection or Connection(None, None, None, _TIMEOUT_S, retry_s=0)
        return self._connection

    def _adopt(self, policy: HostPolicy) -> None:
        _drop_ended(policy)
        self._enforcer.apply(policy)
        self._folder.save(policy)
        if policy.nics:
            streams = sum(len(booking.senders) for nic in policy.nics for booking in nic.bookings)
            log.info("policy %s: NICs %d, booked streams %d", policy.version, len(policy.nics), streams)
        else:
            log.info("nothing to enforce: the switches do it, or `agents` leaves this host out")

    def _lifelines(self) -> Lifelines:
        controllers: set[tuple[IPv4Address | IPv6Address, int]] = set()
        with suppress(ApiError):
            for target in self._connect().address.split(", "):
                host, _, port = target.rpartition(":")
                with suppress(OSError, ValueError):
                    for *_, place in socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM):
                        controllers.add((ip_address(str(place[0]).partition("%")[0]), int(port)))
        return Lifelines(system.gateways(), controllers)


def _shift(policy: HostPolicy, by_ns: int) -> None:
    """From the controller's clock to the host's, which need not agree with it."""
    for booking in (booking for nic in policy.nics for booking in nic.bookings):
        if booking.HasField("end_time"):
            booking.end_time.FromNanoseconds(booking.end_time.ToNanoseconds() + by_ns)


def _drop_ended(policy: HostPolicy) -> bool:
    """Whether any booking had ended. If the controller still wants it, it will send it again."""
    now_ns, dropped = time.time_ns(), False
    for nic in policy.nics:
        for place, booking in reversed(list(enumerate(nic.bookings))):
            if booking.HasField("end_time") and booking.end_time.ToNanoseconds() <= now_ns:
                del nic.bookings[place]
                policy.version, dropped = "lapsed", True
    return dropped
