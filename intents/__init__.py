"""What a job asks of the network, and the client that asks it.

    from intents import Client, parse_sentence

    with Client() as weft:
        decision = weft.create(parse_sentence("1.6 Tbps between A and B for 2h"))

The names here are the public ones. Those that need gRPC load on first use, so that a scheduler's hook which
finds nothing to book never pays for it.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from intents.answers import Booking, Decision, Event
from intents.errors import InputError, WeftError
from intents.model import (
    BOOKED,
    MAX,
    Among,
    Assurance,
    Balancing,
    Circuits,
    Collective,
    Demand,
    Dimension,
    Framework,
    Hose,
    Inference,
    Intent,
    Job,
    Match,
    Pair,
    Pairs,
    Parallelism,
    Pattern,
    PortRange,
    State,
    Transfer,
)
from intents.rates import rescale
from intents.syntax.reading import read_intents
from intents.syntax.sentences import parse_sentence
from intents.syntax.units import parse_duration_us, parse_rate, parse_time_us
from intents.validation import validate

if TYPE_CHECKING:
    from intents.client import Client
    from intents.client.errors import ApiError

__all__ = [
    "BOOKED",
    "MAX",
    "Among",
    "ApiError",
    "Assurance",
    "Balancing",
    "Booking",
    "Circuits",
    "Client",
    "Collective",
    "Decision",
    "Demand",
    "Dimension",
    "Event",
    "Framework",
    "Hose",
    "Inference",
    "InputError",
    "Intent",
    "Job",
    "Match",
    "Pair",
    "Pairs",
    "Parallelism",
    "Pattern",
    "PortRange",
    "State",
    "Transfer",
    "WeftError",
    "parse_duration_us",
    "parse_rate",
    "parse_sentence",
    "parse_time_us",
    "read_intents",
    "rescale",
    "validate",
]

_LAZY = {"Client": "intents.client", "ApiError": "intents.client.errors"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
