"""Judges an intent over a span, from what was found in each of its periods."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from controller.model.time import SECOND_US
from controller.telemetry import timeseries
from controller.telemetry.delivery import KEPT
from controller.telemetry.directions import is_collective
from controller.telemetry.timeseries import NOTHING, Period, SlowdownCause
from intents.model import Intent

KINDS = (timeseries.DIRECTIONS, timeseries.CAUSES, timeseries.CUTS)
# The gravest first.
VERDICTS = (
    *("BROKEN", "STARVED", "HELD_BACK", "SELF_LIMITED", "DELIVERED"),
    *("UNCERTAIN", "SENT_LITTLE", "IDLE", "NO_DATA"),
)
FAILING = ("BROKEN", "STARVED")
QUIET = ("SENT_LITTLE", "IDLE")

# A cause counts if it took this part of the time spent sending, and was more than a burst.
_LASTING_PART = 0.05
BURST_US = 3 * SECOND_US
# Of fewer periods in a row than this, none need lie wholly within a run.
_FEWEST_PERIODS = 3


class Slowdown(NamedTuple):
    """One cause, over the whole span."""

    cause: SlowdownCause
    proven: bool
    direction: int
    held_us: float
    # The longest first.
    links: list[int]
    lasting: bool


class Judgement:
    """From a period that holds only this intent's rows. `span_us` is how long it should have been watched."""

    def __init__(self, intent: Intent, period: Period, span_us: int | None = None) -> None:
        self._in_step = any(map(is_collective, intent.demands))
        self.rows = period[timeseries.DIRECTIONS].rows()
        self.cut_us, self.unheld_us = (
            float(period[timeseries.CUTS][name].sum()) for name in timeseries.CUTS.sums
        )
        self.observed_us, self._active_us = self._most("observed_us"), self._most("active_us")
        self.holds = self._holds(period)
        # Periods that an older release stored do not say how many they are.
        periods = self._most("active_periods") or self._most("periods")
        self.too_brief = span_us is not None and 0 < periods < _FEWEST_PERIODS
        self.mostly_unread = bool(periods and span_us and 2 * (self.observed_us + self.unheld_us) < span_us)

    @property
    def verdict(self) -> str:
        verdicts = list(map(self.of_direction, self.rows))
        if any(hold.cause is SlowdownCause.CUT_OFF for hold in self.holds):
            verdicts.append("BROKEN" if self._in_step else "STARVED")
        if self.was_unheld:
            verdicts.append("STARVED")
        for hold in self.holds:
            if hold.cause is SlowdownCause.UNBOOKED and hold.lasting:
                verdicts.append("HELD_BACK" if hold.proven else "UNCERTAIN")
        return min(verdicts, key=VERDICTS.index, default="NO_DATA")

    @property
    def was_unheld(self) -> bool:
        """Its rows leave out the time for which it held nothing."""
        return bool(self.unheld_us) and _lasted(self.unheld_us, self._active_us + self.unheld_us)

    def of_direction(self, row: Mapping[str, Any]) -> str:
        holds = [hold for hold in self.holds_on(row) if hold.lasting]
        proven = {hold.cause for hold in holds if hold.proven}
        if SlowdownCause.SILENT_RANK in proven or (SlowdownCause.CUT_OFF in proven and self._in_step):
            return "BROKEN"
        if not (active_us := row["active_us"]):
            return "UNCERTAIN" if not self._active_us and (self._is_thin or holds) else "IDLE"
        if _lasted(row["starved_us"], active_us) or SlowdownCause.CUT_OFF in proven:
            return "STARVED"
        if proven & {SlowdownCause.COLLISION, SlowdownCause.LIMIT, SlowdownCause.UNBOOKED}:
            return "HELD_BACK"
        promised = row["promised"] * active_us / row["observed_us"]
        # A burst fills only part of its first and last periods, which pulls its mean down.
        if row["delivered"] >= KEPT * promised or row["kept_us"] >= active_us / 2:
            return "DELIVERED"
        if SlowdownCause.FLOOR in proven:
            return "HELD_BACK"
        # The release that did not count periods dropped what exceeded a share.
        beyond_shares = (row["offered"] - row["booked"] + row["refused"]) * (not row["periods"])
        if SlowdownCause.INCAST in proven or beyond_shares > (1 - KEPT) * row["offered"]:
            return "SELF_LIMITED"
        return "UNCERTAIN" if holds or self._is_thin else "SENT_LITTLE"

    def holds_on(self, row: Mapping[str, Any]) -> list[Slowdown]:
        return [hold for hold in self.holds if hold.direction in (NOTHING, row["direction"])]

    @property
    def _is_thin(self) -> bool:
        return self.too_brief or self.mostly_unread

    def _most(self, column: str) -> float:
        return max((float(row[column]) for row in self.rows), default=0)

    def _holds(self, period: Period) -> list[Slowdown]:
        """The proven first, and then the gravest."""
        by_link: defaultdict[tuple[SlowdownCause, bool, int], Counter[int]] = defaultdict(Counter)
        for row in period[timeseries.CAUSES].rows():
            by_link[SlowdownCause(row["cause"]), bool(row["proven"]), row["direction"]][row["link"]] = row[
                "held_us"
            ]
        holds = []
        for (cause, proven, direction), times in by_link.items():
            held_us, links = times.total(), [link for link, _ in times.most_common() if link != NOTHING]
            lasting = cause is SlowdownCause.CUT_OFF or _lasted(held_us, self._active_us)
            if cause is SlowdownCause.SILENT_RANK:
                # Ranks start and finish apart.
                lasting &= held_us * self._most("periods") >= (_FEWEST_PERIODS - 0.5) * self.observed_us
            if lasting or cause not in (SlowdownCause.SILENT_RANK, SlowdownCause.UNSEEN):
                holds.append(Slowdown(cause, proven, direction, held_us, links, lasting))
        return sorted(holds, key=lambda hold: (not hold.proven, hold.cause, -hold.held_us))


def _lasted(held_us: float, active_us: float) -> bool:
    return held_us >= max(_LASTING_PART * active_us, min(BURST_US, active_us / 2))
