"""Rules in words, for traces, explanations and errors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

from controller.model.addresses import Prefix, format_mac
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    FloorRule,
    ForeignRule,
    NextHop,
    PeerRule,
    PinRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
    SettingsRule,
    TallyRule,
)
from controller.model.tags import STREAM_BITS
from intents.model import Balancing, Match
from intents.syntax.units import format_rate


def describe_rule(rule: Rule, intent_in: Callable[[int], object] = str) -> str:
    """Starts with the table's name. A tag reads as what `intent_in` calls its slot, a dot and the stream."""
    return f"{rule.key[0]} {_details(rule, intent_in)}"


def _details(rule: Rule, intent_in: Callable[[int], object]) -> str:
    def tag(value: int) -> str:
        slot, stream = divmod(value, 1 << STREAM_BITS)
        return f"tag {intent_in(slot)}.{stream}"

    match rule:
        case SettingsRule():
            local = f", local {rule.local}{_further(rule.further_local)}" * bool(rule.local)
            return f"node {rule.node}, hash seed {rule.hash_seed:#x}{local}"
        case PortRule():
            peer = "a switch" if rule.host_address is None else IPv4Address(rule.host_address)
            return f"{rule.port} faces {peer}{_further(rule.sources)}"
        case TallyRule():
            return f"to {rule.destination}"
        case ClassifierRule():
            return f"{_ports(rule.ports)} to {rule.destination}{_match(rule.match)} -> {tag(rule.tag)}"
        case SenderRule():
            notes = f", balanced by {rule.balancing}" * (rule.balancing != Balancing.FLOW)
            notes += f", sampling 1 in {rule.sample_every}" * bool(rule.sample_every)
            notes += ", counting pairs" * rule.counts_pairs
            return f"{tag(rule.tag)} {_meter(rule)}, {_label(rule.label)}{notes}"
        case PinRule():
            return (
                f"{tag(rule.tag)} on port {rule.port} to {_place(rule.destination)} -> {_label(rule.label)}"
            )
        case PeerRule():
            return f"{_ports(rule.ports)} to {rule.destination} -> the control share"
        case RouteRule():
            backups = "".join(
                f"; without port {backup.port}, {_label(backup.label)} by {_hops(backup.next_hops)}"
                for backup in rule.backups
            )
            return f"{_label(rule.label)} to {rule.destination} -> {_hops(rule.next_hops)}{backups}"
        case DeliveryRule():
            return f"{_place(rule.destination)} -> port {rule.port}, {format_mac(rule.mac)}"
        case FenceRule():
            return f"port {rule.port} {'allows' if rule.allow else 'denies'} {rule.source}"
        case ReceiverRule():
            return f"{tag(rule.tag)} {_meter(rule)}"
        case FloorRule():
            return f"intent {intent_in(rule.slot)} on port {rule.port} -> {format_rate(rule.rate_bps)}"
        case QueueRule():
            return f"port {rule.port}: {format_rate(rule.booked_bps)} of {format_rate(rule.speed_bps)} booked"
        case ForeignRule():
            return rule.description


def _place(prefix: Prefix) -> str:
    return str(prefix).removesuffix("/32")


def _further(prefixes: Iterable[Prefix]) -> str:
    return "".join(f" and {_place(prefix)}" for prefix in prefixes)


def _meter(rule: SenderRule | ReceiverRule) -> str:
    limit = f", at most {format_rate(rule.limit_bps)}" if rule.limit_bps else ""
    return f"on port {rule.port} -> {format_rate(rule.rate_bps)}{limit}"


def _ports(ports: Iterable[int]) -> str:
    return "ports " + ",".join(map(str, ports))


def _label(label: int) -> str:
    return "best effort" if label == BEST_EFFORT_LABEL else f"label {label:#x}"


def _hops(next_hops: Iterable[NextHop]) -> str:
    return "port " + ", ".join(
        f"{port}" if weight == 1 else f"{port} (x{weight})" for port, weight in next_hops
    )


def _match(match: Match) -> str:
    text = (
        ""
        if match.protocol is None
        else " " + {6: "tcp", 17: "udp"}.get(match.protocol, f"protocol {match.protocol}")
    )
    for word, ports in (("from", match.source_ports), ("to", match.destination_ports)):
        if ports:
            text += f" {word} port {ports.first}" + f"-{ports.last}" * (ports.last > ports.first)
    return text if match.dscp is None else f"{text} dscp {match.dscp}"
