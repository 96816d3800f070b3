"""Folds a fabric into a few dozen boxes, so that a picture of it stays readable at any size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.web.request_context import Json
from intents.syntax import hostlist

# Up to this many switches are each drawn on their own.
FEW_SWITCHES = 48
MOST_IN_A_ROW = 32
_MOST_CELLS = 256


class Paint(NamedTuple):
    """By link, fractions of its speed. NaN is unknown."""

    load: Floats
    booked: Floats
    # By cable.
    down: Bools
    drained: Bools
    circuits: Collection[FibrePair]


def picture(fabric: Fabric, paint: Paint, pod: int | None = None, only: Ints | None = None) -> Json:
    """The whole fabric, or one pod and its neighbours, or `only` these cables."""
    cables = np.flatnonzero(fabric.cable_present) if only is None else only
    a, b = fabric.end_a[cables], fabric.end_b[cables]
    if pod is not None:
        near = (fabric.pod[b] == pod) | ((fabric.pod[a] == pod) & (fabric.kind[a] != Kind.HOST))
        cables, a, b = cables[near], a[near], b[near]
    is_nic = fabric.kind[a] == Kind.HOST
    lit = np.array(sorted(paint.circuits), dtype=np.int64).reshape(-1, 2)
    lit = lit[np.isin(lit, cables).any(axis=1)]
    nodes = np.unique(np.concatenate((a[~is_nic], b, fabric.end_a[lit].ravel())))
    if only is None and pod is None:
        nodes = np.union1d(nodes, np.append(fabric.switches, fabric.optical_switches))

    groups = list(_groups(fabric, nodes, pod))
    box_of = np.zeros(len(fabric.names), dtype=np.int64)
    for index, members in enumerate(groups):
        box_of[members] = index
    measures = {"load": paint.load, "booked": paint.booked}
    worst = {name: np.fmax(values[0::2], values[1::2]) for name, values in measures.items()}
    by_node = {name: _by_node(fabric, cables, values[cables]) for name, values in worst.items()}
    broken = _by_node(fabric, cables, paint.down[cables].astype(np.float64)) > 0
    boxes = [_box(fabric, members, by_node, broken, pod) for members in groups]

    # The hosts of each box of leaves are a box of their own.
    start, end = box_of[a], box_of[b]
    for leaves in np.unique(end[is_nic]).tolist():
        mine = is_nic & (end == leaves)
        start[mine] = len(boxes)
        boxes.append(_hosts_box(fabric, np.unique(a[mine]), int(mine.sum()), leaves))
    bundles = list(_bundles(start, end, cables, paint, worst, "cable"))
    near, far = box_of[fabric.end_a[lit]].T
    bundles += _bundles(near, far, lit[:, 0], paint, _either(worst, lit), "circuit")
    return {"boxes": boxes, "bundles": bundles, "direct": fabric.direct, "pod": pod}


def _groups(fabric: Fabric, nodes: Ints, focus: int | None) -> Iterator[list[int]]:
    """Row by row: single switches, or pods, or runs of neighbours."""
    few = len(nodes) <= FEW_SWITCHES
    for tier in np.unique(fabric.tier[nodes]).tolist():
        row = nodes[fabric.tier[nodes] == tier]
        by_pod: defaultdict[int, list[int]] = defaultdict(list)
        for node, pod in zip(row.tolist(), fabric.pod[row].tolist(), strict=True):
            by_pod[pod].append(node)
        parts = [members for _, members in sorted(by_pod.items())]
        if few:
            parts = [[node] for members in parts for node in members]
        elif len(parts) == 1 or focus in by_pod:
            inside = by_pod.get(focus, parts[0]) if focus is not None else parts[0]
            parts = _runs([[node] for node in inside], MOST_IN_A_ROW // 2) + [
                each for each in parts if each is not inside
            ]
        yield from parts if few else _runs(parts, MOST_IN_A_ROW)


def _runs(parts: list[list[int]], most: int) -> list[list[int]]:
    size = -(-len(parts) // most)
    return [
        [node for part in parts[first : first + size] for node in part]
        for first in range(0, len(parts), size)
    ]


def _by_node(fabric: Fabric, cables: Ints, values: Floats) -> Floats:
    worst = np.full(len(fabric.names), np.nan)
    for ends in (fabric.end_a, fabric.end_b):
        np.fmax.at(worst, ends[cables], values)
    return worst


def _either(worst: dict[str, Floats], lit: Ints) -> dict[str, Floats]:
    merged = {name: values.copy() for name, values in worst.items()}
    for values in merged.values():
        values[lit[:, 0]] = np.fmax(values[lit[:, 0]], values[lit[:, 1]])
    return merged


def _box(
    fabric: Fabric, members: list[int], by_node: dict[str, Floats], broken: Bools, focus: int | None
) -> Json:
    pods = set(fabric.pod[members].tolist())
    pod = pods.pop() if len(pods) == 1 else -1
    whole_pod = (
        pod >= 0 and pod != focus and len(members) > 1 and len(np.unique(fabric.pod[fabric.switches])) > 1
    )
    starts = np.arange(0, len(members), -(-len(members) // _MOST_CELLS))
    return {
        "tier": int(fabric.tier[members[0]]),
        "label": f"pod {pod}" if whole_pod else _names(fabric, members),
        "names": _names(fabric, members),
        "first": fabric.names[members[0]],
        "count": len(members),
        "opens": pod if whole_pod else None,
        "broken": np.logical_or.reduceat(broken[members], starts).tolist(),
        **{name: _numbers(np.fmax.reduceat(values[members], starts)) for name, values in by_node.items()},
    }


def _hosts_box(fabric: Fabric, hosts: Ints, nics: int, under: int) -> Json:
    names = _names(fabric, hosts.tolist())
    return {"tier": 0, "label": names, "names": names, "count": len(hosts), "nics": nics, "under": under}


def _bundles(
    start: Ints, end: Ints, cables: Ints, paint: Paint, worst: dict[str, Floats], kind: str
) -> Iterator[Json]:
    keys = np.minimum(start, end) << 32 | np.maximum(start, end)
    order = keys.argsort()[(start != end)[keys.argsort()]]
    distinct, firsts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    if not len(distinct):
        return
    columns = {
        name: _numbers(np.fmax.reduceat(values[cables[order]], firsts)) for name, values in worst.items()
    }
    for name, flags in (("down", paint.down), ("drained", paint.drained)):
        columns[name] = np.add.reduceat(flags[cables[order]] * 1, firsts).tolist()
    for index, (key, count) in enumerate(zip(distinct.tolist(), counts.tolist(), strict=True)):
        ends = {"a": key >> 32, "b": key & 0xFFFF_FFFF}
        yield {
            **ends,
            "kind": kind,
            "count": count,
            **{name: values[index] for name, values in columns.items()},
        }


def _numbers(values: Floats) -> list[float | None]:
    return [None if value != value else round(value, 3) for value in values.tolist()]


def _names(fabric: Fabric, nodes: list[int]) -> str:
    if len(nodes) > 600:
        return f"{fabric.names[nodes[0]]} … {fabric.names[nodes[-1]]}"
    return hostlist.compress(fabric.names[node] for node in nodes)
