"""Joins the counters, the reports and the running intents to the monitor, and the monitor to the archive."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import replace

import numpy as np

from controller.model.counters import CounterSample
from controller.model.grant import FibrePair, Grant
from controller.model.records import Changes, IntentRecord
from controller.model.time import SECOND_US, Window
from controller.service.access.callers import ADMIN, Caller, Role
from controller.service.enforcement.installer import Installer
from controller.service.enforcement.pinning.pinner import REASON as COLLISIONS
from controller.service.enforcement.switches import Switches
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.site.port_reports import PortReports
from controller.service.site.shadow import refuse_in_shadow
from controller.service.state import status
from controller.service.state.writer import Writer
from controller.service.telemetry import hindsight
from controller.service.telemetry.archive import Archive
from controller.service.telemetry.counters import CounterPoller
from controller.service.telemetry.final_counters import Endings
from controller.service.telemetry.focus import Focus
from controller.service.telemetry.sweeps import Sweeps
from controller.service.telemetry.tuning import TelemetryTuning
from controller.store.data_dictionary import DocumentKind
from controller.telemetry import (
    evidence,
    links,
    matrix,
    port_evidence,
    recent_jobs,
    required_rate,
    summary,
    verdicts,
)
from controller.telemetry.collector import SeenFlow
from controller.telemetry.evidence import Evidence
from controller.telemetry.monitor import Closed, Monitor
from controller.telemetry.timeseries import INGRESS, UNBOOKED, Period, SeriesKind, rate_bps
from controller.telemetry.verdicts import Judgement
from controller.telemetry.watchlist import Watched
from intents.client.errors import FailedPrecondition, Unavailable
from intents.model import State, Steering
from intents.telemetry import (
    DemandRate,
    Direction,
    FabricLoad,
    IntentRate,
    IntentReport,
    PathLoad,
    SeenPath,
    TrafficMatrix,
)

MATRIX_SPAN_US = 10 * SECOND_US
LOAD_SPAN_US = 2 * SECOND_US
DEFAULT_LIMIT = 100
_NO_LINK_LOADS = "the routers give Weft no counters, and no Prometheus is configured"


class Telemetry:
    """`closed` is emitted after each period. Use it all on the controller's event loop."""

    def __init__(
        self,
        writer: Writer,
        switches: Switches,
        counters: CounterPoller,
        installer: Installer,
        tuning: TelemetryTuning,
        settings: Settings,
    ) -> None:
        self._writer = writer
        self._switches = switches
        self._counters = counters
        self._installer = installer
        self.tuning = tuning
        self.monitor = Monitor(writer.fabric, switches.desired.state, writer.clock())
        self.archive = Archive(
            writer.store, writer.clock, lambda: self.tuning.settings.retention_s * SECOND_US
        )
        self.sweeps = Sweeps(writer.fabric, switches, counters, settings.ration_twin)
        self.focus = Focus(counters, self.monitor, self.archive, settings, self._catch_up)
        self.closed: Signal[[Closed]] = Signal()
        self.endings = Endings(counters, self.monitor)
        self.endings.counted.listen(self.archive.add_late)
        self._newest: Closed | None = None
        self._renewed = asyncio.Event()
        self._stopped = False
        self._changed = set(writer.cache.intents)
        installer.turned.listen(self._follow_turn)
        self._circuits: Collection[FibrePair] = ()

        self._port_reports = PortReports(writer.fabric, switches, writer.cache)
        if switches.site and switches.shadow:
            switches.site.lapsed.listen(self.monitor.sampler.forget)

        self.sweeps.sampled.listen(self._sampled)
        self.sweeps.finished.listen(self._close)
        writer.committed.listen(self._follow)
        switches.on_report.listen(self.monitor.collector.receive)
        switches.on_connected.listen(self.monitor.collector.reconnected)

    async def report(
        self,
        record: IntentRecord,
        last_us: int | None = None,
        caller: Caller = ADMIN,
        during: Window | None = None,
    ) -> IntentReport:
        writer = self._writer
        grant = writer.cache.grants.get(record.number)
        grant = grant or await asyncio.to_thread(writer.store.grant, record.number)
        if during:
            notes = await asyncio.to_thread(hindsight.notes, writer.store, record, during)
        else:
            notes = [f"It is DEGRADED: {record.message}."] * (record.state is State.DEGRADED)
        if grant and self.is_unmetered(grant):
            period, _ = await self._period_of(record, last_us, port_evidence.KINDS, during)
            age_us = period.end_us - max(record.window.start_us, record.created_us)
            report = await self._port_reports.report(record, grant, period, age_us, is_past=bool(during))
            return replace(report, notes=(*notes, *report.notes))
        period, span_us = await self._period_of(record, last_us, evidence.KINDS, during)
        found = Evidence(self.monitor.wiring, period)
        judgement = Judgement(record.intent, period, span_us)
        directions: tuple[Direction, ...] = ()
        demands: tuple[DemandRate, ...] = ()
        if grant:
            fabric, intent = writer.fabric, record.intent
            lanes = await asyncio.to_thread(evidence.lanes_by_direction, fabric, intent, grant)
            directions = found.directions(lanes, judgement)
            demands = required_rate.demand_rates(fabric, intent, grant, lanes, judgement)
        hindrances = summary.hindrances_of(self.monitor.wiring, judgement)

        def name_of(number: int) -> str:
            rival = writer.cache.intents.get(number) or writer.store.find_intent(number=number)
            return rival.intent.name if rival and caller.sees(rival.tenant) else "another tenant"

        worst_hop = await asyncio.to_thread(found.worst_hop, name_of, caller.role is not Role.TENANT)
        latency = found.latency()
        outside_bps, outside = found.outside()
        why_uncounted = hindsight.why_absent(record, during) if during else self._why_uncounted(grant)
        if not latency:
            notes.append(f"No latency or marks were measured: {self._why_unsampled(record)}.")
        return IntentReport(
            name=record.intent.name,
            state=record.state.value,
            enforced_by=self._switches.enforced_by.value,
            start_us=period.start_us,
            end_us=period.end_us,
            verdict=judgement.verdict,
            summary=summary.summarise(judgement, directions, hindrances, worst_hop, why_uncounted),
            directions=directions,
            latency=latency,
            marked_fraction=found.marked_fraction(),
            hops=found.hops(),
            worst_hop=worst_hop,
            sampled_drops=found.sampled_drops(),
            outside_bps=outside_bps,
            outside=outside,
            stages=found.stages(),
            notes=tuple(notes),
            hindrances=hindrances,
            demands=demands,
            advice=required_rate.advice(demands, judgement),
        )

    async def matrix(
        self,
        last_us: int | None = None,
        record: IntentRecord | None = None,
        *,
        during: Window | None = None,
        tenant: str | None = None,
    ) -> TrafficMatrix:
        """Of one intent, or else of one tenant's intents, or else of all traffic."""
        fabric = self._writer.fabric
        refuse_in_shadow(self._switches, "it has only port counters, which cannot tell who sent to whom")
        if fabric.subnet_manager:
            cause = "InfiniBand switches have only port counters, which cannot tell who sent to whom"
            raise FailedPrecondition("ONLY_PORT_COUNTERS", cause)
        if record:
            period, _ = await self._period_of(record, last_us, matrix.INTENT_KINDS, during)
            return matrix.intent_matrix(fabric, period, record.number)
        kinds = matrix.KINDS if tenant is None else matrix.TENANT_KINDS
        period = await self._fabric_period(last_us or MATRIX_SPAN_US, kinds, during)
        runs = {} if during else self.focus.newer_than_sweep(last_us or MATRIX_SPAN_US)
        if tenant is None:
            if runs:
                period = await asyncio.to_thread(recent_jobs.with_leaves, period, runs)
            return await asyncio.to_thread(matrix.fabric_matrix, fabric, period)
        covered = Window(period.start_us, self._writer.clock() if runs else period.end_us)
        numbers = await asyncio.to_thread(self._writer.store.numbers_during, covered, tenant)
        closely_read = {number: runs[number].periods for number in numbers if number in runs}
        return await asyncio.to_thread(matrix.tenant_matrix, fabric, period, numbers, closely_read)

    async def load(
        self, last_us: int | None = None, limit: int = DEFAULT_LIMIT, *, during: Window | None = None
    ) -> FabricLoad:
        """With `during`, the intents are those of that time. Otherwise they are those that are live."""
        fabric, has_int = self._writer.fabric, not self.tuning.lacking
        kinds = (*links.KINDS, *verdicts.KINDS, INGRESS)
        period = await self._fabric_period(last_us or LOAD_SPAN_US, kinds, during)
        if during:
            rates = await asyncio.to_thread(self._past_rates, period)
        else:
            rates = self._live_rates(period, last_us or LOAD_SPAN_US)
        rates.sort(key=lambda rate: (rate.verdict not in verdicts.FAILING, -rate.delivered_bps))
        unread = fabric.switches[matrix.observed_us(fabric, period)[fabric.switches] == 0]
        if (site := self._switches.site) and not during:
            unread = np.union1d(unread, site.stale_switches())
        return FabricLoad(
            start_us=period.start_us,
            end_us=period.end_us,
            links=await asyncio.to_thread(links.busiest_links, fabric, period, limit, has_int),
            intents=tuple(rates[:limit]),
            drops=links.commonest_drops(fabric, period, limit),
            unread=tuple(fabric.names[switch] for switch in unread.tolist()),
            reports=self.monitor.collector.counts() if has_int else None,
            unmeasured=_NO_LINK_LOADS if self.lacks_port_counters else "",
        )

    def paths(self, number: int | None, limit: int = DEFAULT_LIMIT) -> list[SeenPath]:
        if self.tuning.lacking:
            raise FailedPrecondition(
                "NO_IN_BAND_TELEMETRY", f"{self.tuning.lacking}; `weft trace` predicts a path"
            )
        intents, wiring = self._writer.cache.intents, self.monitor.wiring
        samples: Counter[SeenFlow] = Counter()
        for flow, count in self.monitor.collector.recent_flows():
            if number in (None, flow.number) and (flow.number == UNBOOKED or flow.number in intents):
                samples[flow] += count
        return [
            SeenPath(
                intent=intents[flow.number].intent.name if flow.number != UNBOOKED else "",
                source=wiring.nic_name(flow.source_nic),
                destination=wiring.nic_name(flow.destination_nic),
                protocol=flow.protocol,
                source_port=flow.source_port,
                destination_port=flow.destination_port,
                queue_pair=flow.queue_pair,
                links=tuple(map(wiring.fabric.describe_link, flow.links)),
                samples=count,
            )
            for flow, count in list(samples.items())[:limit]
        ]

    async def periods(self) -> AsyncIterator[Closed]:
        """Each period from now on. A reader that falls behind skips to the newest."""
        seen = self._newest
        while not self._stopped:
            if self._newest and self._newest is not seen:
                seen = self._newest
                yield seen
            else:
                await self._renewed.wait()
        raise Unavailable("STOPPING", "the controller is stopping")

    async def pace(self, number: int) -> AsyncIterator[PathLoad]:
        sweeps = self.periods()
        while number in self._writer.cache.intents:
            closed = await self.focus.next_period(number)
            if not closed and number in self._writer.cache.intents:
                closed = await anext(sweeps)
            if not closed or number not in self._writer.cache.intents:
                return
            watched = self.monitor.watchlist.intents.get(number)
            if watched and (load := links.path_load(self._writer.fabric, *closed[:2], watched.grant)):
                yield load

    async def run(self) -> None:
        try:
            await self.archive.run()
        except asyncio.CancelledError:
            self._stopped = True
            self.endings.stop()
            self._renewed.set()
            raise

    async def _fabric_period(
        self, last_us: int, kinds: Collection[SeriesKind], during: Window | None
    ) -> Period:
        if during:
            return await self.archive.covering(during, kinds)
        return await self.archive.last(last_us, kinds)

    async def _period_of(
        self, record: IntentRecord, last_us: int | None, kinds: Collection[SeriesKind], during: Window | None
    ) -> tuple[Period, int]:
        """With the length asked for. For an intent that has ended, `last_us` is the last of its life."""
        await self.endings.wait(record.number)
        start_us = max(record.window.start_us, record.created_us)
        if not during and (fresh := await self.focus.up_to_now(record.number, start_us, last_us, kinds)):
            return fresh
        end_us = self._writer.clock() if record.live else record.updated_us
        if record.live and self._newest:
            end_us = min(end_us, self._newest.period.end_us)
        born_us, ended_us = min(start_us, end_us), end_us
        if during:
            asked = Window(*(min(max(each, born_us), ended_us) for each in during))
            if asked.start_us >= asked.end_us:
                return Period(asked.end_us, asked.end_us), 0
            # Where its life sets a bound, a sliver of a stored period may hold much of its traffic.
            trimmed = await self.archive.without_slivers(asked)
            start_us = born_us if asked.start_us == born_us else trimmed.start_us
            end_us = ended_us if asked.end_us == ended_us else trimmed.end_us
        start_us = min(max(start_us, end_us - last_us) if last_us else start_us, end_us)
        period = await self.archive.between(start_us, end_us, kinds, record.number)
        period = replace(period, start_us=max(period.start_us, born_us), end_us=min(period.end_us, ended_us))
        return period, end_us - start_us

    def is_unmetered(self, grant: Grant) -> bool:
        """Whether only the site's port counters can see its traffic."""
        fabric = self._writer.fabric
        if self._switches.shadow or fabric.subnet_manager:
            return True
        if not self._switches.site:
            return False
        if self._switches.withdrawn:
            return True
        hosts = (
            fabric.nic_host[nics] for lane in grant.lanes for nics in (lane.sender_nic, lane.receiver_nic)
        )
        return bool(grant.lanes) and not all(np.isin(each, fabric.agent_hosts).all() for each in hosts)

    @property
    def lacks_port_counters(self) -> bool:
        fabric, switches = self._writer.fabric, self._switches
        return not (
            fabric.steering is Steering.LABEL or fabric.subnet_manager or switches.twin or switches.site
        )

    def _why_uncounted(self, grant: Grant | None) -> str:
        fabric = self._writer.fabric
        if not grant or fabric.steering is Steering.LABEL or self._switches.twin:
            return ""
        return self._counters.hosts.why_uncounted(grant.hosts(fabric))

    def _why_unsampled(self, record: IntentRecord) -> str:
        if self.tuning.lacking:
            return self.tuning.lacking
        return "no packet was sampled" if self.tuning.sample_every(record) else "its sampling is off"

    @property
    def may_be_unmetered(self) -> bool:
        return bool(self._switches.shadow or self._switches.site or self._writer.fabric.subnet_manager)

    def _past_rates(self, period: Period) -> list[IntentRate]:
        store = self._writer.store
        records = store.intents_during(Window(period.start_us, period.end_us))
        rates = _metered_rates(period, {each.number: each for each in records})
        if self.may_be_unmetered and period.end_us > period.start_us:
            granted = ((each, grant) for each in records if (grant := store.grant(each.number)))
            unmetered = (each for each in granted if self.is_unmetered(each[1]))
            rates += self._port_reports.rates(unmetered, period, is_past=True)
        return rates

    def _live_rates(self, period: Period, last_us: int) -> list[IntentRate]:
        newest = recent_jobs.with_intents(period, self.focus.newer_than_sweep(last_us), verdicts.KINDS)
        rates = _metered_rates(newest, self._writer.cache.intents)
        if self.may_be_unmetered:
            cache, now_us = self._writer.cache, self._writer.clock()
            running = (
                (each, cache.grants[each.number])
                for each in cache.intents.values()
                if status.is_running(each, now_us)
            )
            rates += self._port_reports.rates(
                [each for each in running if self.is_unmetered(each[1])], period
            )
        return rates

    def _follow(self, changes: Changes) -> None:
        # Indexing waits for the next sample, so that it adds nothing to the time that a booking takes.
        self._changed.update(changes.intents)
        for number, record in changes.intents.items():
            if not record.live:
                self.endings.ended(number, record.updated_us)
        if any(kind != DocumentKind.PINS for kind, _ in changes.documents):
            self._changed.update(self.monitor.watchlist.intents)

    def _follow_turn(self, number: int) -> None:
        self._changed.add(number)
        if (record := self._writer.cache.intents.get(number)) and self._is_between_turns(record):
            self.endings.ended(number, self._writer.clock())

    def _is_between_turns(self, record: IntentRecord) -> bool:
        return bool(record.intent.every_us) and not status.is_running(record, self._writer.clock())

    async def index_intents(self) -> None:
        """Before the first sample, which would otherwise index every intent at once and hold up calls."""
        for number in list(self._changed):
            self._changed.discard(number)
            self._index(number)
            if number in self.monitor.watchlist.intents:
                await asyncio.sleep(0)

    def _index(self, number: int) -> None:
        cache, installer = self._writer.cache, self._installer
        record, watched = cache.intents.get(number), None
        if (
            record
            and status.acknowledged_version(record)
            and not self._is_between_turns(record)
            and not self.is_unmetered(cache.grants[number])
        ):
            options = installer.options_of(record)
            reasons = {each.reason for each in status.conditions_of(record)}
            watched = Watched(
                intent=record.intent,
                grant=installer.in_force(cache.grants[number]),
                sample_every=options.sample_every,
                limit=options.limit,
                degraded=record.state is State.DEGRADED and reasons != {COLLISIONS},
                colliding=COLLISIONS in reasons,
            )
        if watched != self.monitor.watchlist.intents.get(number):
            self.focus.watch(number, watched, record.window.start_us if record else 0)
        self.monitor.watch(number, watched)

    def _catch_up(self) -> None:
        changed, self._changed = self._changed, set()
        for number in changed:
            self._index(number)
        self.monitor.cables_down = self._switches.cables_down
        self.monitor.collector.sample_every[UNBOOKED] = self.tuning.settings.best_effort_sample_every
        if self._circuits is not self._switches.circuits:
            self._circuits = self._switches.circuits
            self.monitor.wiring.join(self._circuits)

    def _sampled(self, switch: int, now_us: int, sample: CounterSample) -> None:
        self._catch_up()
        self.monitor.sampler.add(switch, now_us, sample, self._counters.read_us[switch])

    def _close(self) -> None:
        self._catch_up()
        self.monitor.watchlist.uncounted = self._counters.hosts.uncounted()
        closed = self.monitor.close(self._writer.clock())
        if closed.period.tables or closed.period.end_us > closed.period.start_us:
            self.archive.add(closed.period)
        self._newest = closed
        self.focus.swept(closed)
        self._renewed.set()
        self._renewed = asyncio.Event()
        self.closed.emit(closed)


def _metered_rates(period: Period, records: Mapping[int, IntentRecord]) -> list[IntentRate]:
    rates = []
    for number in {number for kind in verdicts.KINDS for number in period[kind]["number"].tolist()}:
        if record := records.get(number):
            judgement = Judgement(record.intent, period.narrowed(verdicts.KINDS, number))
            totals = {
                f"{name}_bps": sum(rate_bps(row[name], row["observed_us"]) for row in judgement.rows)
                for name in ("promised", "offered", "delivered")
            }
            name, tenant = record.intent.name, record.tenant
            rates.append(IntentRate(name=name, tenant=tenant, verdict=judgement.verdict, **totals))
    return rates
