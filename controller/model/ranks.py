"""Lays collectives and jobs onto NICs.

A NIC's rail is its port on its host. Hosts that all have one NIC are one rail, whatever their ports.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache, partial

import numpy as np

from controller.model import kept, patterns
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.groups import RankGroups, groups_of_job
from controller.model.patterns import Edges, Exchange
from intents.errors import InputError, did_you_mean
from intents.model import ANY_ALGORITHM, Collective, Framework, Job, Parallelism, Pattern, ScaleUpDomain

# Any rate will do for a phase that is scaled afterwards, if it is large enough to divide finely.
_UNIT_BPS = 10**9
_MOST_NAMED_PAIRS = 1 << 18
# More jobs than this, in one intent, share what this many may name.
_FULL_JOBS = 8
# Up to this many, a loop is quicker than the calls to NumPy.
_FEW_HOSTS = 8


class Rails:
    """The NICs of a list of hosts, by host and then by port. `rank` is the host's place in the list."""

    def __init__(self, fabric: Fabric, hosts: Ints, field: str) -> None:
        nics, starts = nics_by_host(fabric)
        self.counts: Ints = starts[hosts + 1] - starts[hosts]
        if not self.counts.all():
            raise InputError(f"{fabric.names[hosts[self.counts.argmin()]]} has no link", field=field)
        self.first: Ints = np.cumsum(self.counts) - self.counts
        self.rank: Ints = np.repeat(np.arange(len(hosts)), self.counts)
        self.nic: Ints = nics[(starts[hosts] - self.first)[self.rank] + np.arange(len(self.rank))]
        self.port: Ints = fabric.port_a[fabric.nic_cable[self.nic]]
        self.rail: Ints = np.ones_like(self.port) if len(self.nic) == len(hosts) else self.port


def nic_counts(fabric: Fabric, hosts: Ints) -> Ints:
    starts = nics_by_host(fabric)[1]
    counts: Ints = starts[hosts + 1] - starts[hosts]
    return counts


def nics_of_host(fabric: Fabric, host: int) -> Ints:
    nics, starts = nics_by_host(fabric)
    return nics[starts.item(host) : starts.item(host + 1)]


def nics_of_hosts(fabric: Fabric, hosts: Ints) -> Ints:
    if 0 < len(hosts) <= _FEW_HOSTS:
        return np.concatenate([nics_of_host(fabric, host) for host in hosts.tolist()])
    nics, starts = nics_by_host(fabric)
    counts = starts[hosts + 1] - starts[hosts]
    places: Ints = np.repeat(starts[hosts] - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
    return nics[places]


@lru_cache(maxsize=4)
def nics_by_host(fabric: Fabric) -> tuple[Ints, Ints]:
    """The NICs that are present, by host and then by port, and by node where its own start."""
    nics = np.flatnonzero(fabric.cable_present[fabric.nic_cable])
    nics = nics[np.lexsort((fabric.port_a[fabric.nic_cable[nics]], fabric.nic_host[nics]))]
    return nics, np.searchsorted(fabric.nic_host[nics], np.arange(len(fabric.names) + 1))


def collective_traffic(
    fabric: Fabric, hosts: Ints, demand: Collective, named: Mapping[str, str]
) -> tuple[list[Edges], list[Exchange]]:
    """The pattern runs on each rail, over the hosts that have a NIC there. `named` is the intent's groups."""
    if len(hosts) < 2:
        raise InputError("a collective needs at least two hosts", field="hosts")
    rails = Rails(fabric, hosts, "hosts")
    if (apart := np.setdiff1d(rails.rank, rails.rank[patterns.sizes(rails.rail) > 1])).size:
        raise InputError(f"{fabric.names[hosts[apart[0]]]} shares no rail with the others", field="hosts")
    domain = _domains(fabric, hosts, int(rails.counts.max()), demand.scale_up_domain, named)[rails.rank]
    if demand.pattern is Pattern.ALL_TO_ALL:
        bps = patterns.share_outside_domain(rails.rail, domain, demand.bandwidth_bps)
        return [], _exchanges(rails.rail, rails.nic, bps, domain)
    pattern = Pattern.RING if demand.pattern in ANY_ALGORITHM else demand.pattern
    edges = _between_domains(patterns.edges(pattern, rails.rail, demand.bandwidth_bps), domain)
    return [Edges(rails.nic[edges.source], rails.nic[edges.destination], edges.bps)], []


def library_phases(rails: Rails, bps: int) -> Iterator[Edges]:
    """The pairings that collective libraries use on each rail, the likeliest first."""
    for source, destination in patterns.usual_pairings(rails.rail):
        yield Edges(rails.nic[source], rails.nic[destination], np.full_like(source, bps))


def job_traffic(
    fabric: Fabric, hosts: Ints, job: Job, named: Mapping[str, str]
) -> tuple[list[Edges], list[Exchange]]:
    """For dimensions that have rates of their own, and so may all send at once."""
    layout = _Layout(fabric, hosts, job, named)
    rates = {dimension.parallelism: dimension.bandwidth_bps for dimension in job.dimensions}
    edges: list[Edges] = []
    exchanges: list[Exchange] = []
    for groups in layout.groups:
        if not (total_bps := rates.get(groups.parallelism)):
            continue
        bps = max(total_bps // len(layout.plane_nics), 1)
        if groups.parallelism is Parallelism.EXPERT:
            exchanges += layout.exchanges(groups, bps)
        else:
            edges += layout.edges(groups, bps)
    return edges, exchanges


def job_phases(
    fabric: Fabric, hosts: Ints, job: Job, named: Mapping[str, str], jobs: int
) -> list[Edges] | None:
    """For dimensions that take turns. In each phase the busiest NIC has the whole budget.

    None if they come to too many pairs to name, in an intent with this many jobs.
    """
    layout, phases = _Layout(fabric, hosts, job, named), []
    for groups in sorted(layout.groups, key=lambda each: each.parallelism is Parallelism.EXPERT):
        if groups.parallelism is Parallelism.EXPERT:
            exchanges = layout.exchanges(groups, _UNIT_BPS)
            if sum(len(each.nics) ** 2 for each in exchanges) > _MOST_NAMED_PAIRS * min(_FULL_JOBS / jobs, 1):
                return None
            phases.append([patterns.exchange_edges(each) for each in exchanges])
        elif groups.parallelism is Parallelism.PIPELINE:
            forward = layout.onward(groups, _UNIT_BPS)
            phases += [forward, [patterns.reverse(each) for each in forward]]
        else:
            phases.append(layout.edges(groups, _UNIT_BPS))
    return [
        patterns.scaled_to(patterns.merge(parts), job.budget_bps)
        for parts in phases
        if any(len(part.source) for part in parts)
    ]


class _Layout:
    """A job's GPUs, in rank order, on their hosts' NICs."""

    def __init__(self, fabric: Fabric, hosts: Ints, job: Job, named: Mapping[str, str]) -> None:
        rails = Rails(fabric, hosts, "hosts")
        fewest, most = int(rails.counts.min()), int(rails.counts.max())
        if job.gpus_per_host is None and fewest != most:
            cause = f"is needed, because the hosts have from {fewest} to {most} NICs"
            raise InputError(cause, field="gpus_per_host")
        per_host = job.gpus_per_host or most
        host, local = np.divmod(np.arange(len(hosts) * per_host), per_host)
        self._host, self._domain = host, _domains(fabric, hosts, per_host, job.scale_up_domain, named)[host]
        # Interleaved schedules and tied embeddings join Megatron's last stage to its first.
        self._pipeline_wraps = job.framework is Framework.MEGATRON
        # GPUs divide their host's NICs in order. Where each has several, its traffic is split over planes.
        planes = -(-most // per_host)
        first, counts = rails.first[host], rails.counts[host]
        self.plane_nics = [
            rails.nic[first + (local * planes + plane) * counts // (per_host * planes)]
            for plane in range(planes)
        ]
        self.groups = groups_of_job(job, len(host))

    def edges(self, groups: RankGroups, bps: int) -> list[Edges]:
        if groups.parallelism is not Parallelism.PIPELINE:
            return self._on_nics(patterns.edges(Pattern.RING, self._on_rail(groups), bps))
        if not self._pipeline_wraps:
            return self._on_nics(patterns.edges(Pattern.PIPELINE, groups.lowest, bps))
        forward = self.onward(groups, max(bps // 2, 1))
        return [*forward, *map(patterns.reverse, forward)]

    def onward(self, stages: RankGroups, bps: int) -> list[Edges]:
        """From each stage of a pipeline to the next."""
        pattern = Pattern.RING if self._pipeline_wraps else Pattern.BROADCAST
        return self._on_nics(patterns.edges(pattern, stages.lowest, bps))

    def exchanges(self, groups: RankGroups, bps: int) -> list[Exchange]:
        is_even = np.ptp(patterns.sizes(patterns.combine(groups.lowest, self._host))) == 0
        exchange, planes = self._on_rail(groups) if is_even else groups.lowest, len(self.plane_nics)
        return _exchanges(
            np.concatenate([exchange * planes + plane for plane in range(planes)]),
            np.concatenate(self.plane_nics),
            np.tile(patterns.share_outside_domain(groups.lowest, self._domain, bps), planes),
            np.tile(self._domain, planes),
        )

    def _on_rail(self, groups: RankGroups) -> Ints:
        """Where a group has several GPUs on each host, the k-th of each talk among themselves."""
        on_host = patterns.combine(groups.lowest, self._host)
        return patterns.combine(groups.lowest, patterns.ordinals(on_host))

    def _on_nics(self, edges: Edges) -> list[Edges]:
        source, destination, bps = _between_domains(edges, self._domain)
        return [Edges(nics[source], nics[destination], bps) for nics in self.plane_nics]


def _domains(
    fabric: Fabric, hosts: Ints, gpus_per_host: int, scale_up: ScaleUpDomain, named: Mapping[str, str]
) -> Ints:
    """Each host's scale-up domain."""
    place = np.arange(len(hosts))
    if scale_up is None:
        return place
    if isinstance(scale_up, int):
        if scale_up % gpus_per_host:
            cause = f"{scale_up} GPUs is not a whole number of hosts of {gpus_per_host}"
            raise InputError(cause, field="scale_up_domain")
        return place // (scale_up // gpus_per_host)
    keys = domain_keys(fabric, hosts, scale_up, named)
    number = {key: index for index, key in enumerate(sorted(set(keys)))}
    return np.array([number[key] for key in keys], dtype=np.int64)


def domain_keys(fabric: Fabric, hosts: Ints, label: str, named: Mapping[str, str]) -> list[str]:
    """For each host, what stands for its value of the label, or for the value that the intent keeps."""
    kept_keys, key_of, keys = kept.label_keys(named, label), cache(partial(kept.label_key, label)), []
    for host in hosts.tolist():
        name, labels = fabric.names[host], fabric.labels.get(host, {})
        if name not in kept_keys and label not in labels:
            cause = f"{name} has no label {label!r}{did_you_mean(label, labels)}"
            raise InputError(cause, field="scale_up_domain")
        keys.append(kept_keys.get(name) or key_of(labels[label]))
    return keys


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
