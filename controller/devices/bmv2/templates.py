"""New rules as the bytes of a P4Runtime write, for the most part without making their entries.

Most rules are routes, senders, receivers and floors. The key of each entry of such a rule begins with the
rule's first two fields, and that is their only use. So rules that agree in the rest share a template: their
updates with a gap in each, to be filled with those two fields. A sender's has one more gap, for its label.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from controller.devices.bmv2.constants import CONTROL_SHARE_OWNER, MAX_PORT
from controller.devices.bmv2.encoding import INSERT, Encoder, Updates
from controller.devices.bmv2.entries import entries_of
from controller.devices.bmv2.pipeline import P4Pipeline
from controller.model.rules import FloorRule, ReceiverRule, RouteRule, Rule, SenderRule

_MOST_TEMPLATES = 8192
_NAME_LIMIT = 1 << 40
# The label is the first parameter of a sender's last entry.
_LABEL_PARAMETER = 1
# By kind of rule, what its first field must be less than.
_LIMITS: dict[type, int] = {
    RouteRule: _NAME_LIMIT,
    SenderRule: _NAME_LIMIT,
    ReceiverRule: _NAME_LIMIT,
    FloorRule: CONTROL_SHARE_OWNER,
}


class Templates:
    def __init__(self, pipeline: P4Pipeline, scale: float, frame_bytes: int) -> None:
        self.encoder = Encoder(pipeline)
        self._scale, self._frame_bytes = scale, frame_bytes
        self._name, self._prefix = self.encoder.matches["route.rules"]
        _, self._port = self.encoder.matches["sender.rules"]
        self._templates: dict[tuple[object, ...], list[bytes]] = {}

    def fill(self, rule: Any) -> Updates | None:
        """What inserts the rule, or None if it must go entry by entry."""
        kind = type(rule)
        if kind not in _LIMITS or not 0 <= rule[0] < _LIMITS[kind]:
            return None
        if kind is RouteRule:
            name, destination, next_hops, backups = rule
            if backups or destination[0] >> 32:
                return None
            shape: tuple[object, ...] = next_hops, destination[1]
            pieces = self._templates.get(shape) or self._make(shape, rule)
            return (self._name(name) + self._prefix(destination)).join(pieces), 1
        if not 1 <= rule[1] <= MAX_PORT:
            return None
        key = self._name(rule[0]) + self._port(rule[1])
        if kind is not SenderRule:
            shape = kind, rule[2:]
            pieces = self._templates.get(shape) or self._make(shape, rule)
            return key.join(pieces), len(pieces) - 1
        if not 0 <= rule.label < _NAME_LIMIT:
            return None
        label = self.encoder.parameter(_LABEL_PARAMETER, rule.label)
        shape = rule.rate_bps, len(label), rule[4:]
        *pieces, after_label = self._templates.get(shape) or self._make(shape, rule, label)
        return key.join(pieces) + label + after_label, len(pieces) - 1

    def entry_by_entry(self, rule: Rule) -> Iterator[Updates]:
        for entry in entries_of(rule, self._scale, self._frame_bytes):
            yield self.encoder.update(INSERT, entry)

    def _make(self, shape: tuple[object, ...], rule: Rule, label: bytes = b"") -> list[bytes]:
        pieces = [b""]
        for entry in entries_of(rule, self._scale, self._frame_bytes):
            parts = self.encoder.parts(INSERT, entry)
            pieces[-1] += parts[0]
            pieces.append(b"".join(parts[3:]))
        if label:
            pieces[-1:] = pieces[-1].split(label, 1)
        if len(self._templates) >= _MOST_TEMPLATES:
            self._templates.clear()
        self._templates[shape] = pieces
        return pieces


@lru_cache(maxsize=4)
def shared_templates(pipeline: P4Pipeline, scale: float, frame_bytes: int) -> Templates:
    return Templates(pipeline, scale, frame_bytes)
