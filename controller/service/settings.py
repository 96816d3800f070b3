"""How one controller runs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from controller.devices.prometheus.options import PrometheusOptions
from controller.devices.twin import Twin
from controller.model.time import Clock, SteadyClock, system_clock
from intents.syntax.units import MAX_DURATION_US


@dataclass(frozen=True, kw_only=True)
class Settings:
    clock: Clock = system_clock
    # For leases and holds.
    steady_clock: Clock = field(default_factory=SteadyClock)
    # Whether switches with no endpoint may run in the twin while others are real.
    allow_twin: bool = False
    # The kind of switch whose queues the twin models.
    twin_switch: str = "bmv2"
    # Sweep the twin no faster than real switches, although it is cheaper to read.
    ration_twin: bool = False
    # Reach no device, and plan over the routing that is there.
    shadow: bool = False
    # The site's monitoring, for shadow and for routers.
    prometheus: PrometheusOptions | None = None
    # A twin that outlives the controller, as real switches do.
    twin: Twin | None = None
    # Asked just before every write to a switch.
    may_write: Callable[[], bool] = lambda: True
    # No switch is written while this file exists.
    pause_file: Path | None = None

    # By the controller's clock.
    horizon_us: int = MAX_DURATION_US
    install_timeout_s: float = 120.0
    # Zero leaves best effort on ECMP.
    te_interval_s: float = 30.0
    # How long ended intents, events, answers and audit entries are kept. None is for ever.
    retention_us: int | None = None

    # In real time.
    counter_interval_s: float = 0.5
    # How often healing looks for what time alone has changed, such as a drain that begins.
    review_s: float = 0.1
    drain_s: float = 0.5
    audit_s: float = 30.0

    # What planning one call may take, and how many long plans may run at once.
    planning_budget_s: float = 60.0
    planning_memory_bytes: int = 1 << 30
    planners: int = 4
