"""A collective's pattern on a rail passes over a host that has no NIC there, but the job cannot."""

from __future__ import annotations

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.ranks import nic_counts
from intents.model import Collective, Intent, Job
from intents.syntax import hostlist

_MOST_NAMED = 8


def missing_rail_caveats(fabric: Fabric, intent: Intent, grant: Grant) -> tuple[str, ...]:
    lanes = [lane for lane in grant.lanes if isinstance(intent.demands[lane.demand], Collective | Job)]
    for lane in lanes:
        hosts = np.unique(fabric.nic_host[lane.sender_nic])
        counts = nic_counts(fabric, hosts)
        if len(short := hosts[counts < counts.max(initial=0)]):
            names = hostlist.compress(fabric.names[host] for host in short[:_MOST_NAMED].tolist())
            more = f" and {len(short) - _MOST_NAMED:,} more" * (len(short) > _MOST_NAMED)
            return (
                f"There are fewer than {counts.max()} NICs on {names}{more}. A rail's pattern passes over a "
                "host that is not on it, so what the job sends across rails to reach it is not booked.",
            )
    return ()
