"""What an exercise's `check(trial)` works with. docs/exercises.md describes it for instructors."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from intents.answers import FINAL_STATES, Decision
from intents.client import Client
from intents.model import State
from intents.syntax.reading import read_located
from intents.syntax.units import format_rate
from intents.text import read_text
from mininet_labs import traffic
from mininet_labs.classroom.report import Expectation, Plot, Report
from mininet_labs.classroom.strain import Strain
from mininet_labs.lab import Lab
from mininet_labs.system import wait_until
from mininet_labs.traffic import Reception, Traffic

__all__ = ["Reception", "Traffic", "Trial"]

_SCRIPT_TIMEOUT_S = 60


class CannotGoOn(BaseException):
    """Ends a check early, once a requirement is not met."""


class Trial:
    """`folder` is the exercise's own, and `work` holds the files that are being checked."""

    def __init__(
        self, lab: Lab, weft: Client, folder: Path, work: Path, report: Report, narrate: Callable[[str], None]
    ) -> None:
        self.lab = lab
        self.weft = weft
        self.folder = folder
        self.work = work
        status = lab.status()
        self.switch: str = status["switch"]
        self.scale: float = status["scale"]
        self._any_switch: str = status["switches"][0]["name"]
        self._report = report
        self._narrate = narrate
        self._steps = 0
        self._strain = Strain(report.overload)
        self._switch_pids = [
            each["pid"] for each in status["processes"] if each["name"] not in ("lab", "controller")
        ]

    def step(self, text: str) -> None:
        self._steps += 1
        self._narrate(f"\n{self._steps}. {text}")

    def note(self, text: str) -> None:
        self._narrate("\n".join(f"   {line}" for line in text.splitlines()))

    def expect(self, met: object, text: str, *, timed: bool = False) -> None:
        """Say `timed` where an overloaded machine could be the cause of a failure."""
        self._report.expectations.append(Expectation(text, bool(met), timed))
        self.note(f"{'ok    ' if met else 'NOT OK'} {text}")

    def require(self, met: object, text: str) -> None:
        """As `expect`, but a failure ends the check."""
        self.expect(met, text)
        if not met:
            raise CannotGoOn

    def expect_rate(self, who: str, bps: float, *, at_least: float = 0, at_most: float = 0) -> None:
        """Overload lowers rates, so it never excuses one that is too high."""
        got = f"{who} got {format_rate(bps)}"
        if at_least:
            self.expect(bps >= at_least, f"{got}; expected at least {format_rate(at_least)}", timed=True)
        if at_most:
            self.expect(bps <= at_most, f"{got}; expected at most {format_rate(at_most)}")

    def plot(
        self,
        title: str,
        x_label: str,
        y_label: str,
        series: Mapping[str, Sequence[tuple[float | str, float]]],
    ) -> None:
        self._report.plots.append(Plot(title, x_label, y_label, series))

    def plot_rates(self, title: str, *phases: Mapping[str, Reception]) -> None:
        """Measurements, one after another."""
        series: dict[str, list[tuple[float | str, float]]] = {}
        start = 1
        for phase in phases:
            for party, delivery in phase.items():
                series.setdefault(party, []).extend(
                    enumerate((bps / 1e9 for bps in delivery.by_second), start)
                )
            start += max(len(delivery.by_second) for delivery in phase.values())
        self.plot(title, "seconds", "Gbps", series)

    def book(self, source: Path | str) -> list[Decision]:
        """Books a file or a sentence, requires that all of it is admitted, and waits until it is active."""
        decisions = []
        for located in read_located(source):
            with located.blame():
                decision = self.weft.create(located.intent)
            verdict = "is admitted" if decision.admitted else f"is refused: {decision.message}"
            self.require(decision.admitted, f"{decision.name} {verdict}")
            assert decision.booking
            if decision.booking.state in (State.HELD, State.SCHEDULED) and (
                located.intent.start_us or located.intent.hold_us
            ):
                self.require(False, f"{decision.name} is {decision.booking.state}, and should start now")
            self.weft.wait(decision.name, (State.ACTIVE, State.DEGRADED))
            decisions.append(decision)
        return decisions

    def cancel_all(self) -> None:
        for booking in self.weft.bookings():
            if booking.state not in FINAL_STATES:
                self.weft.cancel(booking.id)
        self.settle()

    def settle(self) -> None:
        def in_sync() -> bool:
            status = self.weft.fabric.status()
            return status.switches_in_sync == status.switches

        self.wait_for(in_sync, "the switches to be in sync")

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        wait_until(condition, what)

    def timed(self) -> AbstractContextManager[None]:
        """Watches for overload while something is measured."""
        return self._strain.watching(self._switch_pids)

    def measure(
        self,
        parties: Mapping[str, Sequence[Traffic]],
        seconds: int = 8,
        warm_up: int = 2,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> dict[str, Reception]:
        with self.timed():
            deliveries = traffic.measure(self.lab, parties, seconds, warm_up, meanwhile)
        self.note(", ".join(f"{party}: {format_rate(each.bps)}" for party, each in deliveries.items()))
        return deliveries

    def start(self, node: str, *command: object) -> AbstractContextManager[subprocess.Popen[str]]:
        return self.lab.start(node, *command)

    def run(self, node: str, *command: object, timeout_s: float = _SCRIPT_TIMEOUT_S) -> str:
        """Returns what the command printed. Requires that it succeeds."""
        return self._run(f"`{' '.join(map(str, command))}`", node, command, timeout_s)

    def script(self, name: str, *arguments: object) -> str:
        """Runs a Python or shell script of the work folder, where `weft` and `Client()` find the lab."""
        file = self.work / name
        # A shell would take a Windows editor's line ends and byte order mark for part of the commands.
        program = (
            (sys.executable, "-B", file) if name.endswith(".py") else ("sh", "-ec", read_text(file), name)
        )
        return self._run(name, self._any_switch, (*program, *arguments), _SCRIPT_TIMEOUT_S)

    def _run(self, title: str, node: str, command: Sequence[object], timeout_s: float) -> str:
        with self.start(node, *command) as process:
            try:
                output, _ = process.communicate(timeout=timeout_s)
            except subprocess.TimeoutExpired:
                self.require(False, f"{title} did not end within {timeout_s:g} s")
        if process.returncode:
            self.note(output)
            self.require(False, f"{title} ended with status {process.returncode}")
        return output
