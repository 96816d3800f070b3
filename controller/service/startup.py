"""Which topology a controller serves. The database is the authority; a file only seeds it."""

from __future__ import annotations

import logging
from dataclasses import replace

from controller.model.fabric import Fabric
from controller.topology.writing import to_document
from intents.errors import InputError

log = logging.getLogger(__name__)


def fabric_to_serve(stored: Fabric | None, given: Fabric | None) -> Fabric:
    """Returns `stored` itself unless there is something to store."""
    if stored is None:
        if given is None:
            raise InputError("this controller has no topology yet; give one with --topology")
        return given
    if given is None:
        return stored
    if to_document(_without_devices(given)) != to_document(_without_devices(stored)):
        log.warning(
            "the topology file differs from the stored topology, and was NOT applied, because bookings "
            "rest on the stored one; to start afresh, set WEFT_HOME to another folder"
        )
        return stored
    if (given.endpoints, given.scale) == (stored.endpoints, stored.scale):
        return stored
    log.info("took the devices' new endpoints from the topology file")
    return replace(stored, endpoints=given.endpoints, scale=given.scale)


def _without_devices(fabric: Fabric) -> Fabric:
    return replace(fabric, endpoints={}, scale=1.0)
