"""Prometheus metrics. Labels are states, tiers, reasons and kinds, never names, so their number is fixed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from controller.service.controller import Controller
from controller.service.leadership.standby import Standby
from controller.telemetry.verdicts import FAILING
from controller.web.fabric_pages import paint_of
from controller.web.request_context import Visit
from intents.answers import Enforcer
from intents.model import State

_SPAN_US = 10_000_000
_MOST_INTENTS = 5000
_ALERT_KINDS = ("SILENT_LOSS", "SLOW_LINK", "STRAGGLER", "BLOCKED_LINK", "PAUSE_STORM")


class _Collected:
    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = list(metrics)

    def collect(self) -> list[Metric]:
        return self._metrics


async def exposition(visit: Visit | None, standby: Standby) -> bytes:
    """A standby has no visit, and says only how ready it is."""
    metrics = [_gauge("leader", "Whether this controller leads.", visit is not None)]
    if visit:
        metrics += [*_of_controller(visit.controller), *await _of_links(visit), *await _of_traffic(visit)]
    else:
        metrics += [
            _gauge("standby_ready", "Whether it could take over without loading.", not standby.problem),
            _gauge("standby_lag_seconds", "How long ago it last had every commit.", standby.lag_s),
        ]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collected(metrics))
    return generate_latest(registry)


def _of_controller(controller: Controller) -> Iterator[Metric]:
    switches, cache = controller.switches, controller.cache
    yield _gauge(
        "on_twin", "Whether the twin stands in for any switch.", controller.enforced_by is Enforcer.TWIN
    )
    yield _gauge("in_shadow", "Whether it only watches, and enforces nothing.", switches.shadow)
    stale = len(switches.site.stale_switches()) if switches.site else 0
    yield _gauge("switches_stale", "Switches with a port that the site's Prometheus is not scraping.", stale)
    live = (State.HELD, State.SCHEDULED, State.INSTALLING, State.ACTIVE, State.DEGRADED)
    yield _gauges(
        "intents", "Live intents.", "state", {state.value: cache.count_by_state[state] for state in live}
    )
    problems = switches.problems()
    conditions = Counter(
        "behind" if switches.reconciler.status(each).connected else "unreachable" for each in problems
    )
    conditions["in_sync"] = len(switches.drivers) - len(problems)
    by_condition = {name: conditions[name] for name in ("in_sync", "behind", "unreachable")}
    yield _gauges("switches", "Switches, by whether they hold what is desired.", "condition", by_condition)
    yield _gauge("circuits", "Optical circuits that are lit.", len(switches.circuits))
    yield CounterMetricFamily("weft_intents_admitted", "Intents ever admitted.", cache.last_number)
    yield CounterMetricFamily(
        "weft_rules_written", "Rules added, replaced or deleted.", switches.rules_written
    )
    yield CounterMetricFamily(
        "weft_drift_repaired", "Rules found wrong and put right.", switches.drift_repaired
    )


async def _of_links(visit: Visit) -> list[Metric]:
    fabric, paint = visit.controller.fabric, await paint_of(visit)
    tier = np.maximum(np.minimum(fabric.tier[fabric.link_source], fabric.tier[fabric.link_target]), -1)
    tiers = {"optical" if each < 0 else str(each): tier == each for each in np.unique(tier).tolist()}
    broken = {"down": int(paint.down.sum()), "drained": int(paint.drained.sum())}
    metrics = [_gauges("links_out", "Cables that carry nothing.", "cause", broken)]
    for name, text, values in (("utilisation", "measured", paint.load), ("booked", "booked", paint.booked)):
        most = {label: np.fmax.reduce(values[links]) for label, links in tiers.items()}
        known = {label: float(value) for label, value in most.items() if not np.isnan(value)}
        help_text = f"The highest {text} fraction of a link, by the tier of its lower end."
        metrics.append(_gauges(f"link_{name}_max_ratio", help_text, "tier", known))
    return metrics


async def _of_traffic(visit: Visit) -> list[Metric]:
    load = await visit.controller.telemetry.load(_SPAN_US, _MOST_INTENTS)
    rates = {
        kind: sum(getattr(each, f"{kind}_bps") for each in load.intents) / 8
        for kind in ("promised", "offered", "delivered")
    }
    alerts = Counter(alert.kind for alert in visit.controller.alerts.listed(visit.caller))
    metrics = [
        _gauges("booked_traffic_bytes_per_second", "Summed over running intents.", "kind", rates),
        _gauge(
            "intents_starved",
            "Intents held below their promise, or broken.",
            sum(i.verdict in FAILING for i in load.intents),
        ),
        _gauges(
            "alerts",
            "Open alerts about grey failures.",
            "kind",
            {kind: alerts[kind] for kind in _ALERT_KINDS},
        ),
    ]
    if load.reports:
        reports = CounterMetricFamily("weft_telemetry_reports", "In-band reports.", labels=["outcome"])
        for outcome, count in asdict(load.reports).items():
            reports.add_metric([outcome], count)
        metrics.append(reports)
    return metrics


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"weft_{name}", text, float(value))


def _gauges(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"weft_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
