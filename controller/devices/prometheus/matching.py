"""Puts each series at the switch port that its labels name. Arrays are by the link that leaves that port."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from controller.devices.prometheus.options import COUNTERS, PrometheusOptions
from controller.devices.prometheus.queries import SAMPLED_AGAIN, PromAnswers, PromSeries
from controller.model.arrays import Bools, Floats
from controller.model.fabric import Fabric, Kind


class Neighbour(NamedTuple):
    """What LLDP heard. `node` and `link` are None if the topology has no such node, or no such port."""

    name: str
    port: str
    node: int | None
    link: int | None


@dataclass(kw_only=True)
class PortReadings:
    """NaN is "no series"."""

    now_s: float
    sampled_s: Floats
    # A scrape arrived while these were being read, so their totals may not be from `sampled_s`.
    torn: Bools
    # A row for each of COUNTERS.
    totals: Floats
    up: Floats
    has_neighbour: Bools
    # Where none of a port's neighbours is the one in the topology.
    wrong_neighbours: dict[int, Neighbour] = field(default_factory=dict)
    # On ports that have no cable in the topology: the port, and who is there.
    strangers: list[tuple[str, Neighbour]] = field(default_factory=list)
    # The labels of the `sent_bytes` series that are of no port in the topology.
    unmatched: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


class PortMatcher:
    def __init__(self, fabric: Fabric, options: PrometheusOptions) -> None:
        self._fabric, self._options = fabric, options
        self._nodes = {name.casefold(): node for name, node in fabric.node_by_name.items()}
        for name, node in fabric.node_by_name.items():
            self._nodes.setdefault(_short(name.casefold()), node)
        # By the two labels: the node, and the link.
        self._places: dict[tuple[str, str], tuple[int | None, int | None]] = {}
        self._last_places = self._places

    def match(self, answers: PromAnswers) -> PortReadings:
        self._last_places, self._places = self._places, {}
        failed = {name: cause for name, cause in answers.failures.items() if name != SAMPLED_AGAIN}
        if "sent_bytes" in failed:
            failed.pop("sampled_at", None)
        faults = [f"The query {name} failed: {cause}." for name, cause in failed.items()]
        columns, doubled = {}, set[int]()
        for name in (*COUNTERS, "sampled_at", SAMPLED_AGAIN, "up"):
            columns[name], twice = self._by_link(answers.series.get(name, ()))
            doubled |= twice
        if doubled:
            port, more = self._fabric.describe_port(min(doubled)), len(doubled) - 1
            faults.append(
                f"Several series match {port}{f' and {more:,} more' * bool(more)}, so one was picked; "
                "narrow the queries, as with a `job` label."
            )
        sampled_s = columns["sampled_at"]
        if len(known := sampled_s[~np.isnan(sampled_s)]) > 1 and (known == answers.now_s).all():
            faults.append(
                "Prometheus cannot say when sent_bytes was scraped, as it is more than a selector; "
                "give the query sampled_at."
            )
            sampled_s[:] = np.nan
        readings = PortReadings(
            now_s=answers.now_s,
            sampled_s=sampled_s,
            torn=sampled_s != columns[SAMPLED_AGAIN],
            totals=np.array([columns[name] for name in COUNTERS]),
            up=columns["up"],
            has_neighbour=np.zeros(len(sampled_s), np.bool_),
            unmatched=self._unmatched(answers.series.get("sent_bytes", ())),
            faults=faults,
        )
        self._add_neighbours(readings, answers.series.get("neighbours", ()))
        return readings

    def _by_link(self, series: Iterable[PromSeries]) -> tuple[Floats, set[int]]:
        chosen: dict[int, PromSeries] = {}
        doubled = set()
        for each in series:
            link = self._port_of(each.labels)
            if link is None or not math.isfinite(each.value):
                continue
            if link in chosen:
                doubled.add(link)
                # The same one for every query and in every round.
                each = min(each, chosen[link], key=_identity)
            chosen[link] = each
        values = np.full(len(self._fabric.link_source), np.nan)
        values[list(chosen)] = [each.value for each in chosen.values()]
        return values, doubled

    def _unmatched(self, series: Iterable[PromSeries]) -> list[str]:
        names, found = (self._options.switch_label, self._options.port_label), []
        for labels, _ in series:
            node, link = self._place(*self._key(labels))
            if link is None and (node is None or self._is_switch(node)):
                found.append(", ".join(f'{name}="{labels.get(name, "")}"' for name in names))
        return sorted(found)

    def _add_neighbours(self, readings: PortReadings, series: Iterable[PromSeries]) -> None:
        by_link: defaultdict[int, list[Neighbour]] = defaultdict(list)
        for labels, _ in series:
            owner, port = self._key(labels)
            port = labels.get("port", port)
            name, far_port = labels.get("neighbour", ""), labels.get("neighbour_port", "")
            (node, link), heard = (
                self._place(owner, port),
                Neighbour(name, far_port, *self._place(name, far_port)),
            )
            if node is None or not self._is_switch(node) or not name:
                continue
            if link is None:
                readings.strangers.append((f"{self._fabric.names[node]}:{port}", heard))
            else:
                by_link[link].append(heard)
        readings.has_neighbour[list(by_link)] = True
        for link, found in by_link.items():
            # One that was unplugged is listed until its time runs out, and a port may go by another name.
            planned = self._fabric.link_target.item(link)
            if not any(each.node == planned and each.link in (None, link ^ 1) for each in found):
                readings.wrong_neighbours[link] = min(found, key=lambda each: (each.node is None, *each[:2]))

    def _key(self, labels: Mapping[str, str]) -> tuple[str, str]:
        return labels.get(self._options.switch_label, ""), labels.get(self._options.port_label, "")

    def _port_of(self, labels: Mapping[str, str]) -> int | None:
        node, link = self._place(*self._key(labels))
        return link if node is not None and self._is_switch(node) else None

    def _is_switch(self, node: int) -> bool:
        return bool(self._fabric.kind.item(node) == Kind.SWITCH)

    def _place(self, name: str, port: str) -> tuple[int | None, int | None]:
        if (key := (name, port)) not in self._places:
            self._places[key] = self._last_places.get(key) or self._look_up(name, port)
        return self._places[key]

    def _look_up(self, name: str, port: str) -> tuple[int | None, int | None]:
        """A name may be a target's, with its domain and its TCP port."""
        host = re.sub(r":\d+$", "", name.casefold()).strip("[]")
        found = (
            self._fabric.node_by_name.get(name),
            *map(self._nodes.get, (name.casefold(), host, _short(host))),
        )
        if (node := next((each for each in found if each is not None), None)) is None:
            return None, None
        if self._options.port_pattern and (match := self._options.port_pattern.fullmatch(port)):
            port = match[1] or ""
        return node, self._fabric.link_at(node, port)


def _short(name: str) -> str:
    stem = name.partition(".")[0]
    return name if stem.isdigit() else stem


def _identity(series: PromSeries) -> list[tuple[str, str]]:
    return sorted(pair for pair in series.labels.items() if pair[0] != "__name__")
