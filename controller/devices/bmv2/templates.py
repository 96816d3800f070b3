"""New rules as the bytes of a P4Runtime write, for the most part without making their entries.

Most rules are routes, senders, receivers and floors. The key of each entry of such a rule begins with the
rule's first two fields, and that is their only use. So rules that agree in the rest share a template: their
updates with a gap in each, to be filled with those two fields. A sender's has one more gap, for its label.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice
from typing import Any

from controller.devices.bmv2.constants import CONTROL_SHARE_OWNER, MAX_PORT
from controller.devices.bmv2.encoding import INSERT, Encoder, Updates
from controller.devices.bmv2.entries import entries_of
from controller.devices.bmv2.pipeline import P4Pipeline
from controller.devices.driver import DeviceError
from controller.model.addresses import Prefix
from controller.model.rules import FloorRule, NextHop, ReceiverRule, RouteRule, Rule, SenderRule

_MOST_TEMPLATES = 4096
# Rules are filled in runs of about 100 entries.
_ROUTES_AT_ONCE, _METERED_AT_ONCE = 100, 20
# The label is the first parameter of a sender's last entry.
_LABEL_PARAMETER = 1


class Templates:
    def __init__(self, pipeline: P4Pipeline, scale: float, frame_bytes: int) -> None:
        self.encoder = Encoder(pipeline)
        self._scale, self._frame_bytes = scale, frame_bytes
        self._name, self._prefix = self.encoder.matches["route.rules"]
        _, port_field = self.encoder.matches["sender.rules"]
        self._ports = {port: port_field(port) for port in range(1, MAX_PORT + 1)}
        remembered = lru_cache(_MOST_TEMPLATES)
        self._route, self._sender = remembered(self._route_template), remembered(self._sender_template)
        self._metered = remembered(self._metered_template)
        self._fillers: dict[type, tuple[Callable[[list[Any]], Updates | None], int]] = {
            RouteRule: (self._fill_routes, _ROUTES_AT_ONCE),
            SenderRule: (self._fill_senders, _METERED_AT_ONCE),
            ReceiverRule: (self._fill_metered, _METERED_AT_ONCE),
            FloorRule: (self._fill_floors, _METERED_AT_ONCE),
        }

    def inserts(self, rules: Iterable[Rule]) -> Iterator[Updates]:
        for kind, alike in groupby(rules, type):
            if kind not in self._fillers:
                yield from self.entry_by_entry(alike)
                continue
            fill, at_once = self._fillers[kind]
            while run := list(islice(alike, at_once)):
                try:
                    filled = fill(run)
                except (DeviceError, KeyError, OverflowError):
                    # The long way names the rule at fault.
                    filled = None
                yield from [filled] if filled else self.entry_by_entry(run)

    def entry_by_entry(self, rules: Iterable[Rule]) -> Iterator[Updates]:
        parts = self.encoder.parts
        for rule in rules:
            for entry in entries_of(rule, self._scale, self._frame_bytes):
                yield b"".join(parts(INSERT, entry)), 1

    def _fill_routes(self, rules: list[Any]) -> Updates | None:
        name, prefix, template = self._name, self._prefix, self._route
        filled = [
            (name(rule[0]) + prefix(rule[1])).join(template(rule[2], rule[1][1]))
            for rule in rules
            if not rule[3]
        ]
        return (b"".join(filled), len(filled)) if len(filled) == len(rules) else None

    def _fill_senders(self, rules: list[Any]) -> Updates:
        filled, count = [], 0
        for rule in rules:
            label = self.encoder.parameter(_LABEL_PARAMETER, rule[3])
            pieces, after_label = self._sender(rule[2], (rule[3].bit_length() + 7) // 8, rule[4:])
            filled += [(self._name(rule[0]) + self._ports[rule[1]]).join(pieces), label, after_label]
            count += len(pieces) - 1
        return b"".join(filled), count

    def _fill_floors(self, rules: list[Any]) -> Updates | None:
        return self._fill_metered(rules) if max(rules).slot < CONTROL_SHARE_OWNER else None

    def _fill_metered(self, rules: list[Any]) -> Updates:
        kind: Any = type(rules[0])
        filled, count = [], 0
        for rule in rules:
            pieces = self._metered(kind, rule[2:])
            filled.append((self._name(rule[0]) + self._ports[rule[1]]).join(pieces))
            count += len(pieces) - 1
        return b"".join(filled), count

    def _route_template(self, next_hops: tuple[NextHop, ...], length: int) -> list[bytes]:
        return self._pieces(RouteRule(0, Prefix(0, length), next_hops))

    def _sender_template(
        self, rate_bps: int, label_bytes: int, rest: tuple[Any, ...]
    ) -> tuple[list[bytes], bytes]:
        label = 256**label_bytes - 1
        pieces = self._pieces(SenderRule(0, 1, rate_bps, label, *rest))
        pieces[-1], after_label = pieces[-1].split(self.encoder.parameter(_LABEL_PARAMETER, label), 1)
        return pieces, after_label

    def _metered_template(self, kind: Callable[..., Rule], rest: tuple[int, ...]) -> list[bytes]:
        return self._pieces(kind(0, 1, *rest))

    def _pieces(self, sample: Rule) -> list[bytes]:
        pieces = [b""]
        for entry in entries_of(sample, self._scale, self._frame_bytes):
            parts = self.encoder.parts(INSERT, entry)
            pieces[-1] += parts[0]
            pieces.append(b"".join(parts[3:]))
        return pieces


@lru_cache(maxsize=4)
def shared_templates(pipeline: P4Pipeline, scale: float, frame_bytes: int) -> Templates:
    return Templates(pipeline, scale, frame_bytes)
