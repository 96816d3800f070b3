"""Finds the NIC that holds back a collective.

Ranks wait for the slowest, so over time all of them send about as much. What differs is the pace: the others
send in bursts and then wait, while the straggler never reaches their rate. So peaks are compared, not means.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

from controller.model.time import SECOND_US
from controller.telemetry.delivery import ACTIVE, DirectionTotals
from controller.telemetry.detectors import STRAGGLER, Anomaly
from controller.telemetry.directions import demand_of, is_collective
from controller.telemetry.watchlist import Watchlist
from controller.telemetry.wiring import LinkLookup
from intents.syntax.units import format_rate

_BEHIND = 0.7
_PERIODS = 8
_FEWEST_NICS = 3
# If more than this part of the NICs are slow, the job is uneven and none of them is to blame.
_MOST_STRAGGLING = 0.25


@dataclass(slots=True)
class _Window:
    periods: int = 0
    span_us: int = 0
    # By NIC: its highest rate as a part of its share, and at most 1.
    peaks: dict[int, float] = field(default_factory=dict)
    # Those that were slow in the window before. Only a second in a row convicts.
    suspects: frozenset[int] = frozenset()


class StragglerDetector:
    def __init__(self, wiring: LinkLookup, watchlist: Watchlist) -> None:
        self._wiring = wiring
        self._watchlist = watchlist
        self._windows: dict[tuple[int, int], _Window] = {}

    def close(
        self, directions: dict[tuple[int, int], DirectionTotals], starved: set[tuple[int, int]]
    ) -> tuple[list[Anomaly], set[tuple[int, int]]]:
        """The stragglers, and the (intent, link) of each NIC that has just been seen to keep up."""
        intents = self._watchlist.intents
        # While the network holds a job back, its NICs cannot be judged.
        self._windows = {
            key: w for key, w in self._windows.items() if key[0] in intents and key not in starved
        }
        findings, keeping_up = [], set()
        for key, each in directions.items():
            number, direction = key
            if len(each.nic_promised) < _FEWEST_NICS or key in starved or not each.active:
                continue
            if not is_collective(intents[number].intent.demands[demand_of(direction)]):
                continue
            window = self._windows.setdefault(key, _Window())
            window.periods, window.span_us = window.periods + 1, window.span_us + each.span_us
            window.peaks = {
                nic: min(max(window.peaks.get(nic, 0), each.nic_offered[nic] / share), 1)
                for nic, share in each.nic_promised.items()
                if share
            }
            if window.periods < _PERIODS:
                continue
            usual = median(window.peaks.values())
            slow = {nic for nic, peak in window.peaks.items() if peak < _BEHIND * usual}
            if usual > ACTIVE:
                keeping_up |= {(number, self._link_from(nic)) for nic in window.peaks.keys() - slow}
            if usual <= ACTIVE or len(slow) > max(_MOST_STRAGGLING * len(window.peaks), 1):
                slow = set()
            findings += [
                self._finding(number, nic, each, window, usual) for nic in sorted(slow & window.suspects)
            ]
            self._windows[key] = _Window(suspects=frozenset(slow))
        return findings, keeping_up - {(finding.number, finding.link) for finding in findings}

    def _link_from(self, nic: int) -> int:
        return 2 * int(self._wiring.fabric.nic_cable[nic])

    def _finding(
        self, number: int, nic: int, each: DirectionTotals, window: _Window, usual: float
    ) -> Anomaly:
        share_bps, seconds = each.nic_promised[nic] * 8 * SECOND_US, window.span_us / SECOND_US
        peak_bps, usual_bps = round(window.peaks[nic] * share_bps), round(usual * share_bps)
        message = (
            f"{self._wiring.nic_name(nic)} holds back {self._watchlist.intents[number].intent.name}: in "
            f"{seconds:.1f} s it never sent above {format_rate(peak_bps)}, while the median of its "
            f"{len(window.peaks)} NICs reached {format_rate(usual_bps)}"
        )
        evidence = {
            "peak_bps": peak_bps,
            "median_peak_bps": usual_bps,
            "nics": len(window.peaks),
            "seconds": seconds,
        }
        return Anomaly(STRAGGLER, self._link_from(nic), message, evidence, number)
