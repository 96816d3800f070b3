"""The routes toward single NICs that grants want, where switches forward by destination alone.

A pin only narrows the best-effort route beneath it. Next hops that this route has lost are taken out of the
pin at once, so a pin neither loops nor leads into a dead end while its grant waits to be repaired.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from controller.model.addresses import Prefix
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.prefix_aggregation import nic_prefixes
from controller.model.rules import BEST_EFFORT_LABEL, NextHop, RouteRule, Rule, RuleKey, Table
from intents.model import Steering


def pin_routes(fabric: Fabric, grant: Grant) -> Iterator[tuple[int, RouteRule]]:
    if fabric.steering is not Steering.DESTINATION or grant.trees is None:
        return
    nics, links = grant.trees.pinned_hops()
    ports: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for switch, nic, port in np.column_stack(
        (fabric.link_source[links], nics, fabric.link_port[links])
    ).tolist():
        ports[switch, nic].append(port)
    for (switch, nic), own in ports.items():
        hops = tuple(NextHop(port, 1) for port in sorted(own))
        for prefix in nic_prefixes(fabric, nic):
            yield switch, RouteRule(BEST_EFFORT_LABEL, prefix, hops)


def narrowed(pin: RouteRule, routes: Mapping[RuleKey, Rule]) -> RouteRule | None:
    """The pin as it can stand over a switch's best-effort routes. With no hop left, it follows them."""
    address, length = pin.destination
    keys = ((Table.ROUTE, BEST_EFFORT_LABEL, Prefix.holding(address, n)) for n in range(length, -1, -1))
    beneath = cast(RouteRule | None, next((routes[key] for key in keys if key in routes), None))
    if beneath is None:
        return None
    ports = {hop.port for hop in beneath.next_hops}
    return pin._replace(
        next_hops=tuple(hop for hop in pin.next_hops if hop.port in ports) or beneath.next_hops
    )
