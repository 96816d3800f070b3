"""Checks with real packets that a lab's hosts can talk."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

import networkx as nx

from controller.model.fabric import Fabric
from mininet_labs import wiring


def sample_pairs(fabric: Fabric) -> Iterator[tuple[int, int]]:
    """A partner for each NIC that has a path to another host: on another leaf where there is one."""
    climbs = nx.DiGraph()
    climbs.add_nodes_from(fabric.switches.tolist())
    for cable in wiring.fixed_cables(fabric):
        ends = int(fabric.end_a[cable]), int(fabric.end_b[cable])
        for low, high in (ends, ends[::-1]):
            if low in climbs and high in climbs and (fabric.direct or fabric.tier[low] < fabric.tier[high]):
                climbs.add_edge(low, high)
    above = {switch: nx.descendants(climbs, switch) | {switch} for switch in climbs}
    hosts, leaves = fabric.nic_host.tolist(), fabric.nic_leaf.tolist()
    nics = [nic for host in fabric.hosts.tolist() for nic in fabric.nics_of(host).tolist()]
    nics = [nic for nic in nics if leaves[nic] in above]
    fence_of = {host: name for name, owned in fabric.tenants.items() if owned.fenced for host in owned.hosts}
    shared = set(fabric.shared_hosts)

    def may_talk(a: int, b: int) -> bool:
        return a != b and (fence_of.get(a) == fence_of.get(b) or a in shared or b in shared)

    for index, nic in enumerate(nics):
        partners = [
            other
            for other in nics[index:] + nics[:index]
            if may_talk(hosts[nic], hosts[other]) and above[leaves[other]] & above[leaves[nic]]
        ]
        if partners:
            yield nic, next((other for other in partners if leaves[other] != leaves[nic]), partners[0])


def answers(enter: list[str], source: str, destination: str) -> bool:
    command = [*enter, "ping", "-n", "-c1", "-W1", "-I", source, destination]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0
