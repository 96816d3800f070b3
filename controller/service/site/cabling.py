"""Signs from the site's monitoring: ports that are down, and LLDP neighbours that differ from the topology.

Only fresh news changes anything, so a cable keeps its last known state while Prometheus is silent.
"""

from __future__ import annotations

import numpy as np

from controller.devices.prometheus.matching import Neighbour, PortReadings
from controller.model.arrays import Bools
from controller.model.fabric import Fabric, Kind
from controller.service.healing.faults import FaultTracker, Reason, Sign
from intents.errors import shortened

_STATE, _LLDP = "monitoring", "lldp"
_LONGEST_NAME = 100


class CablingWatch:
    def __init__(self, fabric: Fabric, faults: FaultTracker, *, is_only_witness: bool) -> None:
        self._fabric, self._faults = fabric, faults
        # By link, what was found on it that differs from the topology.
        self._miswired: dict[int, str] = {}
        self._unplanned: list[str] = []
        # A fibre is dark whenever it is in no circuit.
        self._watched = fabric.cable_present & (fabric.kind[fabric.end_b] != Kind.OCS)
        # What the last controller found stands until there is news.
        for cable, fault in list(faults.by_cable.items()) if is_only_witness else ():
            witness = _LLDP if fault.reason is Reason.MISWIRED else _STATE
            faults.accuse(cable, witness, fault.sign)

    @property
    def miswiring(self) -> list[str]:
        return [*self._miswired.values(), *self._unplanned]

    def heard(self, readings: PortReadings, fresh: Bools) -> None:
        up = np.where(fresh, readings.up, np.nan).reshape(-1, 2)
        down = self._watched & (up == 0).any(axis=1)
        for cable in np.flatnonzero(down).tolist():
            sign = Sign(Reason.PORT_DOWN, f"{self._fabric.describe_cable(cable)} is down")
            self._faults.accuse(cable, _STATE, sign)
        for cable in list(self._faults.by_cable):
            if not down[cable] and (up[cable] > 0).any():
                self._faults.clear(cable, _STATE)
        self._check_neighbours(readings, fresh)

    def _check_neighbours(self, readings: PortReadings, fresh: Bools) -> None:
        fabric = self._fabric
        heard = readings.has_neighbour & fresh & np.repeat(self._watched, 2)
        suspects = {link >> 1 for link in (*readings.wrong_neighbours, *self._miswired)}
        for cable in suspects | self._faults.by_cable.keys():
            if not (heard[2 * cable] or heard[2 * cable + 1]):
                continue
            misled = []
            for link in (2 * cable, 2 * cable + 1):
                self._miswired.pop(link, None)
                if not heard[link] or (found := readings.wrong_neighbours.get(link)) is None:
                    continue
                here, planned = fabric.describe_port(link), fabric.describe_port(link ^ 1)
                self._miswired[link] = f"{here} is cabled to {self._describe(found)}, not to {planned}"
                # An unknown name may be only another name for the right node.
                if found.node not in (None, fabric.link_target[link]):
                    misled.append(link)
            if misled:
                self._faults.accuse(cable, _LLDP, Sign(Reason.MISWIRED, self._miswired[misled[0]]))
            else:
                self._faults.clear(cable, _LLDP)
        self._unplanned = sorted(
            f"{shortened(port, _LONGEST_NAME)} is cabled to {self._describe(found)}, which the topology lacks"
            for port, found in readings.strangers
            if found.node is not None and fabric.kind[found.node] == Kind.SWITCH
        )

    def _describe(self, found: Neighbour) -> str:
        if found.link is not None:
            return self._fabric.describe_port(found.link)
        text = shortened("".join(filter(str.isprintable, f"{found.name}:{found.port}")), _LONGEST_NAME)
        return text + " (a name that is not in the topology)" * (found.node is None)
