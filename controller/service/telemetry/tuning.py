"""Sampling, ECN curves, retention and the drain budget, which operators change while the controller runs."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from controller.compiler.base import DEFAULT_ECN
from controller.model.fabric import Fabric, Kind
from controller.model.records import Changes, IntentRecord
from controller.model.rules import EcnCurve, TrafficClass
from controller.service.enforcement.switches import Switches
from controller.service.signals import Signal
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail, DocumentKind
from intents.client.errors import FailedPrecondition
from intents.errors import InputError, did_you_mean
from intents.syntax import hostlist
from intents.telemetry import EcnSetting, TelemetrySettings
from intents.validation import MAX_SAMPLE_EVERY

DEFAULT_SAMPLE_EVERY = 32
DEFAULT_DRAIN_BUDGET = 2
DEFAULT_RETENTION_S = 30 * 86_400
QUEUES = {
    "booked": TrafficClass.BOOKED,
    "best-effort": TrafficClass.BEST_EFFORT,
    "secondary": TrafficClass.SECONDARY,
}

_DOCUMENT = DocumentKind.TELEMETRY, "settings"
# BMv2 holds a depth in 19 bits.
_MAX_DEPTH_PACKETS = 2**19 - 1
_RETENTION_S = (60, 3650 * 86_400)
_MAX_ECN_SETTINGS = 1024


class TelemetryTuning:
    def __init__(self, writer: Writer, switches: Switches) -> None:
        # With an intent's number, when its sampling rate may have changed.
        self.resampled: Signal[[int]] = Signal()
        self._writer = writer
        self._switches = switches
        drivers = switches.drivers
        without = [switch for switch, driver in drivers.items() if not driver.capabilities.in_band_telemetry]
        # Why there is no INT, or nothing if there is.
        self.lacking = ""
        if without or not drivers:
            modelled = switches.all_modelled
            who = "the twin has" if modelled else f"{writer.fabric.names[without[0]]} has"
            self.lacking = f"{who} no in-band telemetry"
        if switches.shadow:
            self.lacking = "there is no in-band telemetry in shadow"
        every = 0 if self.lacking else DEFAULT_SAMPLE_EVERY
        self._defaults = TelemetrySettings(
            in_band_telemetry=not self.lacking,
            ecn_marking=any(driver.capabilities.ecn_marking for driver in drivers.values()),
            sample_every=every,
            best_effort_sample_every=every,
            ecn=(),
            retention_s=DEFAULT_RETENTION_S,
            drain_budget=DEFAULT_DRAIN_BUDGET,
        )
        self.settings = replace(self._defaults, best_effort_sample_every=0)
        self._turn = asyncio.Lock()
        self._stored = dict(writer.store.documents(_DOCUMENT[0]).get(_DOCUMENT[1], {}))
        self._adopt()
        writer.committed.listen(self._follow)

    def sample_every(self, record: IntentRecord) -> int:
        choices = (
            record.details.get(Detail.SAMPLE_EVERY),
            record.intent.sample_every,
            self.settings.sample_every,
        )
        return 0 if self.lacking else int(next(each for each in choices if each is not None))

    async def update(
        self,
        *,
        sample_every: int | None = None,
        best_effort_sample_every: int | None = None,
        reset_ecn: bool = False,
        ecn: Sequence[EcnSetting] = (),
        retention_s: int | None = None,
        drain_budget: int | None = None,
    ) -> TelemetrySettings:
        rates = {"sample_every": sample_every, "best_effort_sample_every": best_effort_sample_every}
        for field, every in rates.items():
            self._check_sampling(every, field)
        if retention_s is not None and not _RETENTION_S[0] <= retention_s <= _RETENTION_S[1]:
            raise InputError("keep telemetry for at least a minute and at most ten years", field="retention")
        if drain_budget is not None and drain_budget < 0:
            raise InputError("must not be negative", field="drain_budget")
        if ecn and not self.settings.ecn_marking:
            raise FailedPrecondition("NO_ECN_MARKING", "none of these switches can mark with ECN")
        for setting in ecn:
            _check_ecn(self._writer.fabric, setting)

        async with self._turn:
            curves = [] if reset_ecn else list(self.settings.ecn)
            for setting in ecn:
                curves = [*(old for old in curves if not _covers(setting, old)), setting]
            if len(curves) > _MAX_ECN_SETTINGS:
                raise InputError(
                    f"at most {_MAX_ECN_SETTINGS} curves are kept; reset them first", field="ecn"
                )
            given: dict[str, Any] = {**rates, "retention_s": retention_s, "ecn": list(map(asdict, curves))}
            given["drain_budget"] = drain_budget
            stored = self._stored | {field: value for field, value in given.items() if value is not None}
            await self._writer.transact(lambda tx: tx.put_document(*_DOCUMENT, stored))
            return self.settings

    async def sample(self, number: int, every: int | None) -> int:
        self._check_sampling(every, "sample_every")

        def set_detail(tx: Transaction) -> IntentRecord:
            tx.set_detail(number, Detail.SAMPLE_EVERY, every)
            if not (record := tx.live(number)):
                raise FailedPrecondition("INTENT_ENDED", "that intent has ended")
            return record

        return self.sample_every(await self._writer.transact(set_detail))

    def _check_sampling(self, every: int | None, field: str) -> None:
        if every is not None and not 0 <= every <= MAX_SAMPLE_EVERY:
            raise InputError(f"{every} is not from 0 (none) to {MAX_SAMPLE_EVERY}", field=field)
        if every and self.lacking:
            raise FailedPrecondition("NO_IN_BAND_TELEMETRY", self.lacking)

    def _follow(self, changes: Changes) -> None:
        if stored := changes.documents.get(_DOCUMENT):
            self._stored, before = dict(stored), self.settings
            self._adopt()
            if self.settings.sample_every != before.sample_every:
                for number in list(self._writer.cache.intents):
                    self.resampled.emit(number)

    def _adopt(self) -> None:
        fabric, switches = self._writer.fabric, self._switches
        stored: dict[str, Any] = dict(self._stored)
        stored["ecn"] = tuple(EcnSetting(**each) for each in stored.get("ecn", ()))
        if self.lacking:
            stored |= {"sample_every": 0, "best_effort_sample_every": 0}
        before, self.settings = self.settings, replace(self._defaults, **stored)
        if (every := self.settings.best_effort_sample_every) != before.best_effort_sample_every:
            for leaf in fabric.leaf_prefix.keys() & switches.drivers.keys():
                switches.reconciler.mark(switches.desired.set_sampling(leaf, every))
        if self.settings.ecn != before.ecn:
            curves: dict[tuple[int, int], dict[TrafficClass, EcnCurve]] = {
                place: dict(DEFAULT_ECN) for setting in before.ecn for place in _places(fabric, setting)
            }
            for setting in self.settings.ecn:
                for place in _places(fabric, setting):
                    _apply(setting, curves.setdefault(place, dict(DEFAULT_ECN)))
            for place, by_class in curves.items():
                switches.reconciler.mark(switches.desired.set_ecn(*place, tuple(by_class.items())))


def _apply(setting: EcnSetting, curves: dict[TrafficClass, EcnCurve]) -> None:
    for queue in [QUEUES[setting.queue]] if setting.queue else QUEUES.values():
        if setting.off:
            curves.pop(queue, None)
        else:
            curves[queue] = EcnCurve(setting.kmin_packets, setting.kmax_packets, setting.pmax_percent)


def _places(fabric: Fabric, setting: EcnSetting) -> list[tuple[int, int]]:
    """(switch, port). A stored setting may name a switch that has since been removed."""
    named = map(fabric.node_by_name.get, hostlist.expand(setting.switches)) if setting.switches else None
    return [
        (switch, port)
        for switch in (fabric.switches.tolist() if named is None else named)
        if switch is not None and fabric.kind[switch] == Kind.SWITCH
        for port in _ports(fabric, switch, setting)
    ]


def _ports(fabric: Fabric, switch: int, setting: EcnSetting) -> list[int]:
    if setting.interface:
        link = fabric.link_at(switch, setting.interface)
        return [] if link is None else [fabric.link_port.item(link)]
    ports: list[int] = fabric.link_port[fabric.links_from(switch)].tolist()
    return [port for port in ports if setting.port in (0, port)]


def _port_of(setting: EcnSetting) -> str:
    """Empty for all."""
    return setting.interface or str(setting.port or "")


def _covers(new: EcnSetting, old: EcnSetting) -> bool:
    return (
        new.switches in ("", old.switches)
        and _port_of(new) in ("", _port_of(old))
        and new.queue in ("", old.queue)
    )


def _check_ecn(fabric: Fabric, setting: EcnSetting) -> None:
    if setting.queue and setting.queue not in QUEUES:
        cause = f"{setting.queue!r} is not one of {', '.join(QUEUES)}{did_you_mean(setting.queue, QUEUES)}"
        raise InputError(cause, field="queue")
    known = {name for switch in fabric.switches.tolist() for name in fabric.names_of(switch)}
    for name in hostlist.expand(setting.switches) if setting.switches else ():
        if name not in known:
            raise InputError(f"no switch is named {name!r}{did_you_mean(name, known)}", field="switches")
    if not _places(fabric, setting):
        raise InputError(f"none of those switches has a port {_port_of(setting)}", field="port")
    if setting.off:
        return
    if not 0 <= setting.kmin_packets <= setting.kmax_packets <= _MAX_DEPTH_PACKETS:
        raise InputError(f"use 0 <= kmin <= kmax <= {_MAX_DEPTH_PACKETS}, in packets", field="kmin")
    if not 0 <= setting.pmax_percent <= 100:
        raise InputError(f"{setting.pmax_percent} is not a percentage from 0 to 100", field="pmax")
