"""Lays collectives and jobs onto NICs. A NIC's rail is its port on its host."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from controller.model import patterns
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.patterns import Edges, Exchange
from intents.errors import InputError, did_you_mean
from intents.model import Collective, Job, Parallelism, Pattern, ScaleUpDomain


class Rails:
    """The NICs of a list of hosts, by host and then by port. `rank` is the host's place in the list."""

    def __init__(self, fabric: Fabric, hosts: Ints, field: str) -> None:
        nics, starts = _nics_by_host(fabric)
        self.counts: Ints = starts[hosts + 1] - starts[hosts]
        if not self.counts.all():
            raise InputError(f"{fabric.names[hosts[self.counts.argmin()]]} has no link", field=field)
        self.first: Ints = np.cumsum(self.counts) - self.counts
        self.rank: Ints = np.repeat(np.arange(len(hosts)), self.counts)
        self.nic: Ints = nics[(starts[hosts] - self.first)[self.rank] + np.arange(len(self.rank))]
        self.port: Ints = fabric.port_a[fabric.nic_cable[self.nic]]


def nics_of_hosts(fabric: Fabric, hosts: Ints) -> Ints:
    nics, starts = _nics_by_host(fabric)
    counts = starts[hosts + 1] - starts[hosts]
    return nics[np.repeat(starts[hosts] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())]


@lru_cache(maxsize=4)
def _nics_by_host(fabric: Fabric) -> tuple[Ints, Ints]:
    nics = np.flatnonzero(fabric.cable_present[fabric.nic_cable])
    nics = nics[np.lexsort((fabric.port_a[fabric.nic_cable[nics]], fabric.nic_host[nics]))]
    return nics, np.searchsorted(fabric.nic_host[nics], np.arange(len(fabric.names) + 1))


def collective_traffic(fabric: Fabric, hosts: Ints, demand: Collective) -> tuple[list[Edges], list[Exchange]]:
    """The pattern runs on each rail, over the hosts that have a NIC there."""
    if len(hosts) < 2:
        raise InputError("a collective needs at least two hosts", field="hosts")
    rails = Rails(fabric, hosts, "hosts")
    if (apart := np.setdiff1d(rails.rank, rails.rank[patterns.sizes(rails.port) > 1])).size:
        raise InputError(f"{fabric.names[hosts[apart[0]]]} shares no rail with the others", field="hosts")
    domain = _domains(fabric, hosts, int(rails.counts.max()), demand.scale_up_domain)[rails.rank]
    if demand.pattern is Pattern.ALL_TO_ALL:
        bps = patterns.share_outside_domain(rails.port, domain, demand.bandwidth_bps)
        return [], _exchanges(rails.port, rails.nic, bps, domain)
    edges = _between_domains(patterns.edges(demand.pattern, rails.port, demand.bandwidth_bps), domain)
    return [Edges(rails.nic[edges.source], rails.nic[edges.destination], edges.bps)], []


def job_traffic(fabric: Fabric, hosts: Ints, job: Job) -> tuple[list[Edges], list[Exchange]]:
    rails = Rails(fabric, hosts, "hosts")
    fewest, most = int(rails.counts.min()), int(rails.counts.max())
    if job.gpus_per_host is None and fewest != most:
        raise InputError(
            f"is needed, because the hosts have from {fewest} to {most} NICs", field="gpus_per_host"
        )
    per_host = job.gpus_per_host or most
    host, local = np.divmod(np.arange(len(hosts) * per_host), per_host)
    domain = _domains(fabric, hosts, per_host, job.scale_up_domain)[host]
    # GPUs divide their host's NICs in order. Where each has several, its traffic is split over these planes.
    planes = -(-most // per_host)
    plane_nics = [
        rails.nic[rails.first[host] + (local * planes + plane) * rails.counts[host] // (per_host * planes)]
        for plane in range(planes)
    ]

    edges: list[Edges] = []
    exchanges: list[Exchange] = []
    groups = _parallel_groups(job, len(host))
    for parallelism, _, total_bps in job.dimensions:
        if not total_bps:
            continue
        group, bps = groups[parallelism], max(total_bps // planes, 1)
        # Where a group has several GPUs on each host, the k-th of each talk among themselves, on their rail.
        on_host = patterns.combine(group, host)
        on_rail = patterns.combine(group, patterns.ordinals(on_host))
        if parallelism is Parallelism.EXPERT:
            is_even = np.ptp(patterns.sizes(on_host)) == 0
            exchange = on_rail if is_even else group
            exchanges += _exchanges(
                np.concatenate([exchange * planes + plane for plane in range(planes)]),
                np.concatenate(plane_nics),
                np.tile(patterns.share_outside_domain(group, domain, bps), planes),
                np.tile(domain, planes),
            )
            continue
        if parallelism is Parallelism.PIPELINE:
            between = _between_domains(patterns.edges(Pattern.PIPELINE, group, bps), domain)
        else:
            between = _between_domains(patterns.edges(Pattern.RING, on_rail, bps), domain)
        edges += [Edges(nics[between.source], nics[between.destination], between.bps) for nics in plane_nics]
    return edges, exchanges


def _parallel_groups(job: Job, gpus: int) -> dict[Parallelism, Ints]:
    """For each dimension and each rank, the lowest rank of its group."""
    degrees = {dimension.parallelism: dimension.degree for dimension in job.dimensions}
    experts = degrees.pop(Parallelism.EXPERT, None)
    stated = math.prod(degree for degree in degrees.values() if degree)
    if gpus % stated or (stated != gpus and None not in degrees.values()):
        product = " × ".join(f"{name} {degree}" for name, degree in degrees.items() if degree)
        raise InputError(f"{product} makes {stated} GPUs, but the hosts have {gpus}", field="parallelism")
    rank = np.arange(gpus)
    groups, stride = {}, 1
    for parallelism, given in degrees.items():
        degree = given or gpus // stated
        groups[parallelism] = rank - rank // stride % degree * stride
        if parallelism is Parallelism.DATA and experts:
            if degree % experts:
                cause = f"{experts} does not divide the data degree, {degree}"
                raise InputError(cause, field="parallelism.expert")
            groups[Parallelism.EXPERT] = rank - rank // stride % experts * stride
        stride *= degree
    return groups


def _domains(fabric: Fabric, hosts: Ints, gpus_per_host: int, scale_up: ScaleUpDomain) -> Ints:
    """Each host's scale-up domain."""
    place = np.arange(len(hosts))
    if scale_up is None:
        return place
    if isinstance(scale_up, int):
        if scale_up % gpus_per_host:
            cause = f"{scale_up} GPUs is not a whole number of hosts of {gpus_per_host}"
            raise InputError(cause, field="scale_up_domain")
        return place // (scale_up // gpus_per_host)
    values = []
    for host in hosts.tolist():
        labels = fabric.labels.get(host, {})
        if scale_up not in labels:
            cause = f"{fabric.names[host]} has no label {scale_up!r}{did_you_mean(scale_up, labels)}"
            raise InputError(cause, field="scale_up_domain")
        values.append(labels[scale_up])
    return np.unique(values, return_inverse=True)[1]


def _between_domains(edges: Edges, domain: Ints) -> Edges:
    crosses = domain[edges.source] != domain[edges.destination]
    return Edges(*(column[crosses] for column in edges))


def _exchanges(group: Ints, nic: Ints, bps: Ints, domain: Ints) -> list[Exchange]:
    """Splits by group. GPUs that share a NIC add up, and so do groups that come to the same NICs."""
    sends = bps > 0
    if not sends.any():
        return []
    patterns.check_total(float(np.bincount(nic, weights=bps).max()))
    domain_of = np.zeros(nic.max() + 1, dtype=np.int64)
    domain_of[nic] = domain
    group, nic, bps = patterns.merge([Edges(group[sends], nic[sends], bps[sends])])
    cuts = np.flatnonzero(np.diff(group)) + 1
    exchanges: dict[bytes, Exchange] = {}
    for nics, rates in zip(np.split(nic, cuts), np.split(bps, cuts), strict=True):
        same = exchanges.get(nics.tobytes())
        exchanges[nics.tobytes()] = Exchange(nics, rates + same.bps if same else rates, domain_of[nics])
    return list(exchanges.values())
