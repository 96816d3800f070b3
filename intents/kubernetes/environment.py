"""A job's environment, on its way from the operator to a pod through the FabricIntent's status."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from intents.answers import Booking
from intents.client.ranks import RankOrder
from intents.launch.environment import Environment, Setting, job_environment
from intents.launch.shell import script


def environment_status(
    booking: Booking, orders: Sequence[RankOrder], nodes: Mapping[str, str]
) -> dict[str, Any]:
    """`nodes` gives the node of each host that has pods. The other hosts are shared, and run no rank."""
    own = [order for order in orders if all(host.name in nodes for host in order.hosts)]
    # A cluster's DNS does not know the names in Weft's topology.
    environment = job_environment(booking, own, by_address=True)
    return {
        "hosts": [{"name": host, "node": nodes[host], "slots": n} for host, n in environment.slots.items()],
        "settings": [{**each._asdict(), "synonyms": list(each.synonyms)} for each in environment.settings],
        "oneWay": environment.one_way,
        "notes": list(environment.notes),
    }


def pod_script(status: Mapping[str, Any], node: str | None) -> str:
    """Empty if nothing is booked, as for pods on one node."""
    if not (given := status.get("environment")):
        return ""
    environment = Environment(
        {host["name"]: host["slots"] for host in given["hosts"]},
        tuple(Setting(**{**each, "synonyms": tuple(each["synonyms"])}) for each in given["settings"]),
        one_way=given["oneWay"],
        notes=tuple(given["notes"]),
    )
    return script(environment, next((host["name"] for host in given["hosts"] if host["node"] == node), ""))
