"""Rules in words, for traces, explanations and errors."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv4Address

from controller.model.addresses import format_mac
from controller.model.grant import STREAM_BITS
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    ForeignRule,
    NextHop,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
    SettingsRule,
    TallyRule,
)
from intents.model import Balancing, Match
from intents.units import format_rate


def describe_rule(rule: Rule) -> str:
    """Starts with the table's name. A tag reads as the intent's number, a dot and the stream."""
    return f"{rule.key[0]} {_details(rule)}"


def _details(rule: Rule) -> str:
    match rule:
        case SettingsRule():
            return f"node {rule.node}, hash seed {rule.hash_seed:#x}" + f", local {rule.local}" * bool(
                rule.local
            )
        case PortRule():
            peer = "a switch" if rule.host_address is None else IPv4Address(rule.host_address)
            return f"{rule.port} faces {peer}"
        case TallyRule():
            return f"to {rule.destination}"
        case ClassifierRule():
            ports = ",".join(map(str, rule.ports))
            return f"ports {ports} to {rule.destination}{_match(rule.match)} -> {_tag(rule.tag)}"
        case SenderRule():
            notes = f", balanced by {rule.balancing}" * (rule.balancing != Balancing.FLOW)
            notes += ", demoted" * rule.demoted + f", sampling 1 in {rule.sample_every}" * bool(
                rule.sample_every
            )
            return f"{_meter(rule)}, {_label(rule.label)}{notes}"
        case RouteRule():
            backups = "".join(
                f"; without port {backup.port}, {_label(backup.label)} by {_hops(backup.next_hops)}"
                for backup in rule.backups
            )
            return f"{_label(rule.label)} to {rule.destination} -> {_hops(rule.next_hops)}{backups}"
        case DeliveryRule():
            return f"{IPv4Address(rule.address)} -> port {rule.port}, {format_mac(rule.mac)}"
        case FenceRule():
            return f"port {rule.port} {'allows' if rule.allow else 'denies'} {rule.source}"
        case ReceiverRule():
            return _meter(rule)
        case QueueRule():
            secondary = f", {format_rate(rule.secondary_bps)} more in the secondary queue" * bool(
                rule.secondary_bps
            )
            booked = f"{format_rate(rule.booked_bps)} of {format_rate(rule.speed_bps)} booked"
            return f"port {rule.port}: {booked}{secondary}"
        case ForeignRule():
            return rule.description


def _meter(rule: SenderRule | ReceiverRule) -> str:
    return f"{_tag(rule.tag)} on port {rule.port} -> {format_rate(rule.rate_bps)}"


def _tag(tag: int) -> str:
    number, stream = divmod(tag, 1 << STREAM_BITS)
    return f"tag {number}.{stream}"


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
    return text
