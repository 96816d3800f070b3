"""Which hosts a tenant may name."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric
from controller.model.grant import Refusal, Request
from controller.model.resolve import resolve_group
from controller.model.shared_hosts import is_shared
from controller.model.traffic import AllToAll, OneWayHose, PairList, expand, hosts_of
from intents.model import Hose, Intent, Pairs, Transfer
from intents.syntax import hostlist
from intents.validation import groups_of

_MOST_NAMED = 8
_KEPT_MASKS = 256
_masks: WeakKeyDictionary[Fabric, dict[str, Bools]] = WeakKeyDictionary()


def check_hosts(fabric: Fabric, request: Request) -> Refusal | None:
    """The message never says whose a host is."""
    if not request.tenant or not (fabric.tenants or fabric.shared_hosts):
        return None
    hosts = hosts_of(fabric, request.intent)
    if len(foreign := hosts[~_may_use(fabric, request.tenant)[hosts]]):
        message = f"the tenant {request.tenant!r} may not use {_describe(fabric, foreign)}"
    elif request.intent.isolate and len(shared := np.intersect1d(hosts, fabric.shared_hosts)):
        message = f"`isolate` would cut other tenants off from {_describe(fabric, shared)}, which is shared"
    elif request.intent.limit is not None and len(shared := _shared_talkers(fabric, request.intent)):
        message = f"`limit` would drop traffic among {_describe(fabric, shared)}, which are shared"
    elif request.tenant in fabric.tenants and len(shared := _booked_between(fabric, request.intent, hosts)):
        message = f"it would book the traffic among {_describe(fabric, shared)}, which are shared"
    else:
        return None
    return Refusal(reason="NOT_YOUR_HOST", message=message)


def usable_hosts(fabric: Fabric, tenant: str) -> Ints:
    """A tenant that is not listed may use the hosts that nobody owns."""
    if own := fabric.tenants.get(tenant):
        return np.array(own.hosts + fabric.shared_hosts, dtype=np.int64)
    return np.setdiff1d(fabric.hosts, [host for each in fabric.tenants.values() for host in each.hosts])


def _may_use(fabric: Fabric, tenant: str) -> Bools:
    """By node."""
    masks, key = _masks.setdefault(fabric, {}), tenant if tenant in fabric.tenants else ""
    if key not in masks:
        if len(masks) >= _KEPT_MASKS:
            masks.clear()
        masks[key] = np.isin(np.arange(len(fabric.names)), usable_hosts(fabric, key))
    return masks[key]


def _booked_between(fabric: Fabric, intent: Intent, hosts: Ints) -> Ints:
    """Some shared hosts whose traffic to each other cannot be left out, as it can from a wider hose."""
    for part in (
        expand(fabric, intent)
        if fabric.shared_hosts and np.isin(hosts, fabric.shared_hosts).sum() > 1
        else ()
    ):
        if isinstance(part, PairList):
            both = is_shared(fabric, part.source) & is_shared(fabric, part.destination)
            nics = np.append(part.source[both], part.destination[both])
        elif isinstance(part, AllToAll):
            nics = part.nics[is_shared(fabric, part.nics)]
        else:
            nics = np.append(part.senders, part.receivers) if isinstance(part, OneWayHose) else part.nics
            nics = nics if is_shared(fabric, nics).all() else nics[:0]
        if len(talkers := np.unique(fabric.nic_host[nics])) > 1:
            return talkers
    return hosts[:0]


def _shared_talkers(fabric: Fabric, intent: Intent) -> Ints:
    """Some shared hosts whose traffic to each other the intent may cover, if there are any."""
    shared = np.array(fabric.shared_hosts, dtype=np.int64)
    for demand in intent.demands if len(shared) > 1 else ():
        ends = [
            np.intersect1d(resolve_group(fabric, text, intent.groups), shared)
            for _, text in groups_of(demand)
        ]
        if not isinstance(demand, Hose | Transfer | Pairs):
            ends = [np.concatenate(ends)] * 2
        for one, other in zip(ends[::2], ends[1::2], strict=True):
            if len(one) and len(other) and len(talkers := np.union1d(one, other)) > 1:
                return talkers
    return shared[:0]


def _describe(fabric: Fabric, hosts: Ints) -> str:
    shown = hostlist.compress(fabric.names[host] for host in hosts[:_MOST_NAMED].tolist())
    return shown + f" (and {len(hosts) - _MOST_NAMED:,} more)" * (len(hosts) > _MOST_NAMED)
