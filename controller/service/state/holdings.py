"""What the live intents hold: room in the calendar, and their part of a quota. It also notes what is new."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Outage, Request
from controller.model.records import IntentRecord
from controller.planning.admission.planner import Planner
from controller.planning.admission.usage import QuotaUsage
from controller.planning.calendar.optical_ports import Mesh, OpticalFaults
from controller.store.data_dictionary import Detail


def request_of(record: IntentRecord) -> Request:
    counted_bps = record.details.get(Detail.COUNTED_BPS)
    return Request(record.number, record.intent, record.window, record.tenant, counted_bps)


class Surroundings(NamedTuple):
    """All that the planner knows besides the fabric and the bookings."""

    outages: tuple[Outage, ...]
    mesh: Mesh
    faults: OpticalFaults
    # Only its digest, as the tables are large. They reach a planner as a document.
    baseline: str


class Holdings:
    """Each booking makes a new `edition`, so that a plan can be checked against only what came after it."""

    def __init__(self, fabric: Fabric) -> None:
        self.planner = Planner(fabric)
        self.usage = QuotaUsage(fabric)
        self.edition = 0
        # The last in which a grant was replaced or released.
        self.freeing_edition = 0
        # The edition in which each was last booked.
        self._links = np.zeros(2 * len(fabric.end_a), np.int64)
        self._switches = np.zeros(len(fabric.names), np.int64)
        self._intents: dict[int, int] = {}
        self._tenants: dict[str, int] = {}

    def book(self, record: IntentRecord, grant: Grant) -> None:
        request = request_of(record)
        self.planner.book(request, grant)
        self.usage.book(request, grant)
        self.edition += 1
        if record.number in self._intents:
            self.freeing_edition = self.edition
        for each in filter(None, (grant, grant.reserve, (grant.reserve or grant).owed)):
            self._links[each.links] = self._switches[each.switches] = self.edition
        self._intents[record.number] = self._tenants[record.tenant] = self.edition

    def release(self, number: int) -> None:
        self.planner.release(number)
        self.usage.release(number)
        self._intents.pop(number, None)
        self.freeing_edition = self.edition = self.edition + 1

    def booked_since(self, edition: int) -> tuple[Bools, Bools]:
        """By link, and by node."""
        return self._links > edition, self._switches > edition

    def is_as_it_was(self, number: int, edition: int) -> bool:
        return self._intents.get(number, edition + 1) <= edition

    def has_booked_since(self, tenant: str, edition: int) -> bool:
        return self._tenants.get(tenant, 0) > edition

    @property
    def surroundings(self) -> Surroundings:
        ports = self.planner.ports
        faults = ports.faults._replace(suspicion=dict(ports.faults.suspicion))
        digest = self.planner.baseline.digest if self.planner.baseline else ""
        return Surroundings(tuple(self.planner.reservations.outages), ports.mesh, faults, digest)

    def surround(self, surroundings: Surroundings) -> None:
        if surroundings != self.surroundings:
            self.planner.set_outages(surroundings.outages)
            self.planner.ports.mesh, self.planner.ports.faults = surroundings.mesh, surroundings.faults
