"""A fabric as an SVG picture: tiers in rows, or a direct topology in a ring.

Boxes stand for more as the fabric grows: hosts fold into their leaves, then each tier of a pod into one.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from xml.sax.saxutils import escape

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from intents.syntax.units import format_rate

_MOST_HOSTS = 24
_MOST_IN_ROW = 40
_MOST_IN_RING = 64
_MARGIN, _ROW_HEIGHT, _BOX_HEIGHT, _GAP, _LETTER_WIDTH = 24, 130, 36, 12, 7
_FILL = {Kind.HOST: "#e8f3e8", Kind.SWITCH: "#e3edfa", Kind.OCS: "#fdf0d9"}


@dataclass
class _Box:
    kind: Kind
    row: int
    title: str
    subtitle: str
    x: float = 0
    y: float = 0

    @property
    def width(self) -> int:
        return _LETTER_WIDTH * max(len(self.title), len(self.subtitle)) + 14


def to_svg(fabric: Fabric) -> str:
    boxes, box_of = _boxes(fabric)
    if fabric.direct and not len(fabric.optical_switches):
        _place_in_ring(boxes)
    else:
        _place_in_rows(boxes)
    left = min(box.x - box.width / 2 for box in boxes) - _MARGIN
    top = min(box.y for box in boxes) - _BOX_HEIGHT / 2 - _MARGIN
    width = max(box.x + box.width / 2 for box in boxes) + _MARGIN - left
    height = max(box.y for box in boxes) + _BOX_HEIGHT / 2 + _MARGIN - top
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{left:.0f} {top:.0f} {width:.0f} {height:.0f}" font-family="monospace" font-size="11" '
        'text-anchor="middle">',
        f'<rect x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}" fill="white"/>',
        *_lines(fabric, boxes, box_of),
        *map(_draw_box, boxes),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _boxes(fabric: Fabric) -> tuple[list[_Box], Ints]:
    """The boxes, and each node's box: -1 for one that is not drawn."""
    crowd = Counter(fabric.tier[fabric.switches].tolist())
    pods = Counter(
        tier for tier, _ in set(zip(fabric.tier[fabric.switches], fabric.pod[fabric.switches], strict=True))
    )
    draw_hosts = len(fabric.hosts) <= _MOST_HOSTS and not fabric.direct
    members: defaultdict[tuple[int, int, int], list[int]] = defaultdict(list)
    for node in np.flatnonzero(fabric.node_present & (draw_hosts | (fabric.kind != Kind.HOST))).tolist():
        tier, pod = fabric.tier.item(node), fabric.pod.item(node)
        if fabric.direct:
            # A ring that folded into a single box would show nothing.
            fold = crowd[tier] > _MOST_IN_RING and pods[tier] > 1
        else:
            fold = tier > 0 and max(crowd.values()) > _MOST_IN_ROW
        row = max(crowd) + 1 if tier < 0 else tier
        if tier <= 0 or (fold and pods[tier] > _MOST_IN_RING and not fabric.direct):
            pod = -1
        members[row, pod, -1 if fold else node].append(node)

    box_of = np.full(len(fabric.names), -1)
    for index, key in enumerate(sorted(members)):
        box_of[members[key]] = index
    live = fabric.cable_present[fabric.nic_cable]
    attached = np.unique(box_of[fabric.nic_leaf[live]] << 32 | fabric.nic_host[live]) >> 32
    hosts = np.bincount(attached, minlength=len(members))
    boxes = []
    for index, ((row, pod, _), nodes) in enumerate(sorted(members.items())):
        title = fabric.names[nodes[0]]
        if len(nodes) > 1:
            title = (f"pod {pod}: " if pod >= 0 else "") + f"{len(nodes):,} switches"
        count = 0 if draw_hosts else hosts[index]
        subtitle = f"{count:,} host{'s' * int(count > 1)}" if count else ""
        boxes.append(_Box(Kind(fabric.kind[nodes[0]]), row, title, subtitle))
    return boxes, box_of


def _place_in_rows(boxes: list[_Box]) -> None:
    rows: defaultdict[int, list[_Box]] = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    width = max(len(row) * (max(box.width for box in row) + _GAP) for row in rows.values())
    for number, row in rows.items():
        for position, box in enumerate(row):
            box.x, box.y = (position + 0.5) * width / len(row), -number * max(_ROW_HEIGHT, width / 10)


def _place_in_ring(boxes: list[_Box]) -> None:
    radius = max(_ROW_HEIGHT, len(boxes) * (max(box.width for box in boxes) + _GAP) / math.tau)
    for position, box in enumerate(boxes):
        angle = math.tau * position / len(boxes)
        box.x, box.y = radius * math.sin(angle), -radius * math.cos(angle)


def _lines(fabric: Fabric, boxes: list[_Box], box_of: Ints) -> list[str]:
    """One line for all the cables between two boxes, thicker for more capacity."""
    low, high = np.sort((box_of[fabric.end_a], box_of[fabric.end_b]), axis=0)
    drawn = fabric.cable_present & (low >= 0) & (low != high)
    pairs, pair, counts = np.unique((low << 32 | high)[drawn], return_inverse=True, return_counts=True)
    capacity = np.bincount(pair, fabric.speed_bps[drawn])
    thickness = (
        np.minimum(np.sqrt(capacity / capacity.min()), 4)
        if len(pairs) and capacity.all()
        else np.ones(len(pairs))
    )
    lines = []
    for key, count, bps, stroke in zip(pairs.tolist(), counts, capacity, thickness, strict=True):
        one, other = boxes[key >> 32], boxes[key & 0xFFFF_FFFF]
        style = 'stroke="#c98a1b" stroke-dasharray="5 3"' if other.kind == Kind.OCS else 'stroke="#7a8699"'
        tip = f"{one.title} to {other.title}: {count} cabled" + (f", {format_rate(bps)}" if bps else "")
        lines.append(
            f'<line x1="{one.x:.0f}" y1="{one.y:.0f}" x2="{other.x:.0f}" y2="{other.y:.0f}" {style} '
            f'stroke-width="{stroke:.1f}" stroke-opacity="0.7"><title>{escape(tip)}</title></line>'
        )
    return lines


def _draw_box(box: _Box) -> str:
    texts = [(box.title, -3), (box.subtitle, 11)] if box.subtitle else [(box.title, 4)]
    return (
        f'<rect x="{box.x - box.width / 2:.0f}" y="{box.y - _BOX_HEIGHT / 2:.0f}" width="{box.width}" '
        f'height="{_BOX_HEIGHT}" rx="5" fill="{_FILL[box.kind]}" stroke="#44506a"/>'
    ) + "".join(f'<text x="{box.x:.0f}" y="{box.y + down:.0f}">{escape(text)}</text>' for text, down in texts)
