"""The order in which a plain `srun` numbers a job's nodes.

Up to Slurm 25.11 that is the order of the job's node list. From 26.05, select/cons_tres numbers a step
that has more tasks than nodes in topology order. No hook is told that order, so it is worked out here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from intents.errors import WeftError
from intents.slurm.commands import RunningJob, Slurm, SlurmError
from intents.syntax import hostlist
from intents.syntax.counting_order import in_counting_order

_FIRST_VERSION = (26, 5)
_ADVICE = "see `weft slurm ranks --hostfile`"


class TaskOrder(NamedTuple):
    nodes: list[str]
    # Why some of the job's steps may have another order.
    caveat: str = ""


class TaskOrders:
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm

    def of(self, job: RunningJob, nodes: list[str]) -> TaskOrder:
        """`nodes` are in the order of the node list, which stands if Slurm does not say enough."""
        try:
            if len(nodes) == 1 or not self._follows_topology:
                return TaskOrder(nodes)
            ranked = self._in_topology_order(job.partition, nodes)
        except WeftError as error:
            return TaskOrder(nodes, f"srun may not number tasks in the booked order ({error}); {_ADVICE}")
        if ranked == nodes:
            return TaskOrder(nodes)
        if job.tasks > len(nodes):
            return TaskOrder(
                ranked, "the booking is in topology order; a step with one task a node needs `srun -m block`"
            )
        return TaskOrder(
            nodes, "the booking is for one task a node; if srun starts more, give sbatch --ntasks-per-node"
        )

    @cached_property
    def _follows_topology(self) -> bool:
        settings = self._slurm.settings()
        version = re.match(r"([0-9]+)\.([0-9]+)", settings.get("SLURM_VERSION", ""))
        if version is None:
            raise SlurmError("scontrol does not give Slurm's version")
        return (
            (int(version[1]), int(version[2])) >= _FIRST_VERSION
            and settings.get("SelectType") != "select/linear"
            and "NO_DIST_TOPO_BLOCK" not in settings.get("SelectTypeParameters", "").upper()
        )

    def _in_topology_order(self, partition: str, nodes: list[str]) -> list[str]:
        topology = self._slurm.topology_of(partition)
        if units := self._slurm.topology_units(topology):
            return _by_unit(units, nodes)
        by_name = sorted(nodes, key=in_counting_order)
        return by_name if by_name != nodes and self._slurm.ranks_by_name(topology) else nodes


def _by_unit(units: Sequence[Mapping[str, str]], nodes: list[str]) -> list[str]:
    """A node belongs to the first leaf, block or ring that has it. Ties keep the node list's order."""
    own = set(nodes)
    ranks: dict[str, tuple[int, int]] = {}
    for index, unit in enumerate(units):
        kind = next(iter(unit))
        if kind not in ("SwitchName", "BlockName", "AggregatedBlock", "RingName"):
            raise SlurmError(f"Weft does not know the order of a topology with {kind}")
        if kind == "AggregatedBlock" or unit.get("Level", "0") != "0" or "Nodes" not in unit:
            continue
        members = hostlist.expand(unit["Nodes"])
        start = _start_of_arc([node in own for node in members])
        for place, node in enumerate(members):
            if node in own:
                ranks.setdefault(node, (index, (place - start) % len(members) if kind == "RingName" else 0))
    return sorted(nodes, key=lambda node: ranks.get(node, (0, 0)))


def _start_of_arc(used: list[bool]) -> int:
    """Nodes that span a ring's two ends are numbered from after their first gap."""
    if all(used) or not (used[0] and used[-1]):
        return 0
    return used.index(True, used.index(False))
