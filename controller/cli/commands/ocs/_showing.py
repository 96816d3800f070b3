"""What the `weft ocs` commands print alike."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from controller.cli.output import to_the_second
from intents.answers import Circuit
from intents.optical import CircuitStatus, CircuitUse, Optics
from intents.syntax.units import format_time


def optics_document(optics: Optics) -> dict[str, Any]:
    return asdict(optics) | {"circuits": [_circuit_document(each) for each in optics.circuits]}


def describe(circuit: Circuit) -> str:
    return f"{circuit.a} to {circuit.b} through {circuit.ocs}"


def owner(use: CircuitUse) -> str:
    if not use.name:
        return "(another tenant's intent)"
    return use.name if use.tenant == "default" else f"{use.tenant}/{use.name}"


def window(use: CircuitUse) -> tuple[str, str]:
    return to_the_second(use.start_us), "cancelled" if use.end_us is None else to_the_second(use.end_us)


def _circuit_document(status: CircuitStatus) -> dict[str, Any]:
    document = asdict(status)
    for use in document["uses"]:
        start_us, end_us = use.pop("start_us"), use.pop("end_us")
        use.update(start=format_time(start_us), end=None if end_us is None else format_time(end_us))
    return {**document.pop("circuit"), **document}
