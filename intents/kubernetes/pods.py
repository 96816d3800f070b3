"""From pod selectors to the nodes that the pods are bound to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from intents.kubernetes.addresses import Attachment, attachments_of
from intents.syntax.counting_order import in_counting_order
from intents.syntax.selectors import Requirement


class Pod(NamedTuple):
    labels: Mapping[str, str]
    node: str
    terminating: bool
    finished: bool
    # None while they are not known.
    attachments: tuple[Attachment, ...] | None = ()


class PodPlacement(NamedTuple):
    # By group, in rank order.
    nodes: dict[str, list[str]]
    # What the groups lack, in words. Empty once each has its pods.
    missing: str
    # Whether any of the groups' pods can still send.
    in_use: bool
    # The pods that count, by name.
    pods: dict[str, Pod]


def summarise_pod(pod: Any) -> Pod:
    return Pod(
        pod.metadata.labels or {},
        pod.spec.nodeName or "",
        pod.metadata.deletionTimestamp is not None,
        pod.status is not None and pod.status.phase in ("Succeeded", "Failed"),
        attachments_of(pod),
    )


def selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    requirements = [
        Requirement(key, frozenset({value}), False) for key, value in selector.get("matchLabels", {}).items()
    ]
    for each in selector.get("matchExpressions", ()):
        values = frozenset(each.get("values", ())) if each["operator"] in ("In", "NotIn") else None
        requirements.append(Requirement(each["key"], values, each["operator"] in ("NotIn", "DoesNotExist")))
    return all(requirement.holds(labels) for requirement in requirements)


def place(groups: Mapping[str, Any], pods: Mapping[str, Pod], known_nodes: Mapping[str, str]) -> PodPlacement:
    """A pod counts only on a node that exists: its `nodeName` is free text, which could name any group."""
    bound = {name: pod for name, pod in pods.items() if pod.node in known_nodes and not pod.finished}
    nodes, missing, in_use = {}, [], False
    counted: dict[str, Pod] = {}
    for group, wanted in groups.items():
        members = [name for name, pod in bound.items() if selects(wanted["podSelector"], pod.labels)]
        in_use = in_use or bool(members)
        # StatefulSets and indexed Jobs put the rank in the name.
        staying = sorted((name for name in members if not bound[name].terminating), key=in_counting_order)
        nodes[group] = list(dict.fromkeys(bound[name].node for name in staying))
        counted |= {name: bound[name] for name in staying}
        if len(staying) < wanted["minPods"]:
            missing.append(f"{group} has {len(staying)} of {wanted['minPods']} pods bound")
    return PodPlacement(nodes, "; ".join(missing), in_use, counted)
