"""The types that the Python client takes and returns may only grow, and stay where they are imported from."""

import sys
from types import ModuleType

import pytest

from tools.client_types import type_promises
from tools.compatibility import TYPES_BASELINE, baseline, client_promises

SAMPLE = """
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

class State(StrEnum):
    UP = "up"

class Hop(NamedTuple):
    switch: str
    state: State

@dataclass
class Trace:
    hops: tuple[Hop, ...]

@dataclass
class Packet:
    source: str

class Base:
    def trace(self, packet: Packet) -> Trace: ...

class Fabric(Base): ...

class Client:
    def __init__(self) -> None: ...
    @cached_property
    def fabric(self) -> Fabric: ...
"""


@pytest.fixture
def load(monkeypatch):
    def load(source, name="sample"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(source, vars(module))
        return module

    return load


def test_the_types_keep_every_promise_and_the_baseline_has_them_all():
    now = client_promises()
    assert not baseline(TYPES_BASELINE) - now, "this breaks existing scripts"
    assert not now - baseline(TYPES_BASELINE), "run python -m tools.compatibility types"


@pytest.mark.parametrize(
    ("before", "after", "breaks"),
    [
        ("Trace", "Route", True),
        ("def trace", "def follow", True),
        ("-> Trace", "-> Trace | None", True),
        ("packet: Packet", "packet: str", True),
        ("hops: tuple[Hop, ...]", "hops: list[Hop]", True),
        ("switch: str", "node: str", True),
        ("switch: str", "switch: str | None", True),
        ("switch: str", "port: int\n    switch: str", True),
        ('UP = "up"', 'UP = "UP"', True),
        ('UP = "up"', 'LIT = "up"', True),
        ("source: str", "source: str\n    port: int", True),
        ("source: str", "source: str\n    port: int = 0", False),
        ("packet: Packet", "packet: Packet | str", False),
        ("hops: tuple[Hop, ...]", "hops: tuple[Hop, ...]\n    delivered: bool", False),
        ('UP = "up"', 'UP = "up"\n    DOWN = "down"', False),
    ],
)
def test_a_changed_type_is_a_break_unless_old_code_still_fits(load, before, after, breaks):
    old = type_promises(load(SAMPLE).Client)
    assert bool(old - type_promises(load(SAMPLE.replace(before, after)).Client, old)) == breaks


def test_a_type_may_move_only_if_its_old_import_still_finds_it(load):
    load("", "sample")
    old = type_promises(load(SAMPLE, "sample.old").Client)
    moved = load(SAMPLE, "sample.new").Client
    load("from sample.new import Hop, State, Trace", "sample.old")
    assert old - type_promises(moved, old) == {"from sample.old import Packet"}
