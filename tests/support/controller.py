"""A whole controller in this process: real gRPC and SQLite, the twin, and a clock that the test moves.

The fixtures `weft` (on examples/leaf-spine.yaml) and `start_weft(topology, **settings)` are in every test.
"""

import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from intents import State, parse_duration_us, parse_time_us, read_intents

LEAF_SPINE = Path(__file__).resolve().parents[2] / "examples" / "leaf-spine.yaml"
START_US = parse_time_us("2031-03-01T10:00:00Z")


class ManualClock:
    def __init__(self, now_us=START_US):
        self.now_us = now_us
        self._stepped_us = 0

    def __call__(self):
        return self.now_us

    def advance(self, duration):
        """Time passes: by microseconds, or by text such as "2h"."""
        self.now_us += parse_duration_us(duration) if isinstance(duration, str) else duration

    def step(self, by_us):
        """The clock is set, forward or back, and no time passes."""
        self.now_us, self._stepped_us = self.now_us + by_us, self._stepped_us + by_us

    def steady(self):
        return self.now_us - self._stepped_us


# Starting one takes a second, so each test leaves its own for the next.
_idle_nurseries = []


def eventually(probe, what="the condition", timeout_s=30):
    """Returns the first true value that `probe` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s for {what}"
        time.sleep(0.01)
    return value


def intent(text="1.6 Tbps between A and B for 2h", name="job", **fields):
    """An Intent from a sentence, with any of its fields replaced."""
    (parsed,) = read_intents(text)
    return replace(parsed, name=name, **fields)


def fabric_of(topology):
    """From a Fabric, a file's path, YAML text or a topology document."""
    from controller.topology.reading import fabric_from_document, parse_topology, read_topology

    if isinstance(topology, Path):
        return read_topology(topology).fabric
    if isinstance(topology, str):
        return parse_topology(topology).fabric
    return fabric_from_document(topology) if isinstance(topology, dict) else topology


class Weft:
    """The twin outlives `restart`, as real switches do. Touch it and the controller only inside `call`."""

    def __init__(self, home, topology=LEAF_SPINE, **settings):
        from controller.api.embedded import EmbeddedController
        from controller.api.server import new_nursery
        from controller.devices.twin import Twin

        self.home = home
        self.fabric = fabric_of(topology)
        self.clock = settings.pop("clock", None) or ManualClock()
        self.twin = settings.pop("twin", None) or Twin(self.fabric, self.clock)
        settings.setdefault("review_s", 0.01)
        settings.setdefault("steady_clock", getattr(self.clock, "steady", self.clock))
        self.nursery = _idle_nurseries.pop() if _idle_nurseries else new_nursery()
        self.embedded = EmbeddedController(
            self.fabric, home, clock=self.clock, twin=self.twin, nursery=self.nursery, **settings
        )
        self.call = self.embedded.call

    def __enter__(self):
        if self.nursery in _idle_nurseries:
            _idle_nurseries.remove(self.nursery)
        self.embedded.start()
        self.client = self.embedded.client()
        return self

    def __exit__(self, *exception):
        self.client.close()
        self.embedded.stop()
        if self.nursery not in _idle_nurseries:
            _idle_nurseries.append(self.nursery)

    @property
    def controller(self):
        return self.embedded.controller

    def node(self, name):
        return self.fabric.node_by_name[name]

    def restart(self):
        self.__exit__()
        self.__enter__()

    def book(self, asked="1.6 Tbps between A and B for 2h", name="job", **fields):
        """Books an Intent or a sentence that must be admitted. Returns it, ACTIVE if it starts now."""
        decision = self.client.create(intent(asked, name, **fields) if isinstance(asked, str) else asked)
        assert decision.admitted, decision.message
        if decision.booking.state is State.INSTALLING:
            return self.client.wait(decision.booking.id)
        return decision.booking

    def settle(self):
        """Returns when every reachable switch holds what is desired of it."""
        self.call(lambda controller: controller.switches.reconciler.settled())

    def rules(self):
        """Once settled, a copy of every rule in the twin, by switch."""
        self.settle()
        return self.call(lambda _: {node: dict(driver.rules) for node, driver in self.twin.drivers.items()})


@pytest.fixture
def start_weft(tmp_path_factory):
    """Further keywords are `database` and the fields of Settings."""
    with ExitStack() as stack:

        def start(topology=LEAF_SPINE, **settings):
            return stack.enter_context(Weft(tmp_path_factory.mktemp("home"), topology, **settings))

        yield start


@pytest.fixture
def weft(start_weft):
    return start_weft()
