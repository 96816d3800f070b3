"""A switch's rules in words, with its ports as the site calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from controller.devices.describe import describe_rule
from controller.model.fabric import Fabric
from controller.model.rules import Rule


def describe_on(fabric: Fabric, switch: int, rule: Rule, intent_in: Callable[[int], object]) -> str:
    return describe_rule(_named(fabric, switch, rule) if fabric.port_names else rule, intent_in)


def _named(fabric: Fabric, switch: int, part: Any) -> Any:
    """A rule, a backup or a next hop with names in place of its ports. It is fit only for printing."""
    changes: dict[str, object] = {}
    for field, value in part._asdict().items():
        if field == "port":
            changes[field] = fabric.name_of_port(switch, value)
        elif field == "ports":
            changes[field] = tuple(fabric.name_of_port(switch, port) for port in value)
        elif field in ("next_hops", "backups"):
            changes[field] = tuple(_named(fabric, switch, each) for each in value)
    return part._replace(**changes)
