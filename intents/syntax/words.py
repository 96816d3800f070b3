"""The words that files and sentences share."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple, TypeVar

from intents.errors import InputError, did_you_mean
from intents.model import BOOKED, MAX, Pattern, PortRange
from intents.syntax.units import parse_percent, parse_rate
from intents.validation import TCP, UDP

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

PROTOCOLS = {"icmp": 1, "tcp": TCP, "udp": UDP}
ROCE_PORT = 4791
PATTERNS = {pattern.value: pattern for pattern in Pattern}


class Bandwidth(NamedTuple):
    """A demand's rate, or the percentage in its place."""

    bps: int = 0
    percent: float | None = None


def parse_bandwidth(text: str) -> Bandwidth:
    """A rate, a percentage or `max`."""
    if _fold(text) in ("max", "maximum"):
        return Bandwidth(percent=MAX)
    if text.isalpha():
        raise InputError(f"{text!r} is not a rate; write one such as 400Gbps, 50% or max")
    percent = parse_percent(text)
    return Bandwidth(parse_rate(text)) if percent is None else Bandwidth(percent=percent)


def parse_limit(text: str) -> int | Literal["booked"]:
    if _fold(text) == BOOKED:
        return BOOKED
    if text.isalpha() or "%" in text:
        raise InputError(f"{text!r} is not a limit; write a rate such as 300Gbps, or booked")
    return parse_rate(text)


def parse_choice(text: str, choices: Mapping[str, T]) -> T:
    """Ignores case and separators, so `AllToAll` is `all-to-all`."""
    for word, choice in choices.items():
        if _fold(word) == _fold(text):
            return choice
    hint = did_you_mean(text, choices) or f"; use one of {', '.join(choices)}"
    raise InputError(f"{text!r} is not known{hint}")


def parse_member(text: str, kind: type[E]) -> E:
    return parse_choice(text, {member.value.lower(): member for member in kind})


def parse_ports(text: str) -> PortRange:
    match = re.fullmatch(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", text)
    if not match:
        raise InputError(f"{text!r} is not a port or a range of ports such as 5000-5099")
    return PortRange(int(match[1]), int(match[2] or match[1]))


def _fold(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).lower()
