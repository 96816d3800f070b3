"""Reads, replaces and removes the nftables table. Nothing here touches any other table."""

from __future__ import annotations

from collections.abc import Mapping
from ipaddress import IPv4Address
from typing import Any

from intents.agent.ruleset import TABLE, Ruleset, object_name, sole_address
from intents.agent.system import ETHERNET_HEADER_BYTES, AgentError, ask, run
from intents.proto.weft.v1.agent_service_pb2 import NicPolicy, NicReport, StreamCount, StreamShare


class TableReading:
    """The table at one moment. One that is absent reads as empty."""

    def __init__(self) -> None:
        self.rules: list[Any] = []
        self._objects: dict[tuple[str, str], Any] = {}
        for entry in _listing():
            ((kind, body),) = entry.items()
            if kind == "rule":
                self.rules.append(body)
            elif kind in ("chain", "set", "counter", "limit"):
                self._objects[kind, body["name"]] = body

    def replace_with(self, ruleset: Ruleset) -> None:
        """Each packet meets the old rules or the new. If this fails, the old ones stay."""
        run("nft", "-f", "-", script=ruleset.script(self._objects.keys()))

    def report(self, nic: NicPolicy) -> NicReport:
        port = nic.port
        report = NicReport(
            port=port,
            sent_bytes=self._count("sent", port),
            destination_bytes=self._by_destination("all", port),
        )
        for booking in nic.bookings:
            report.senders.extend(
                StreamCount(
                    tag=share.tag,
                    offered_bytes=self._count("offered", port, share.tag),
                    booked_bytes=self._count("booked", port, share.tag),
                    dropped_bytes=self._count("policed", port, share.tag),
                    destination_bytes=self._pairs(port, share),
                )
                for share in booking.senders
            )
            report.receivers.extend(
                StreamCount(
                    tag=share.tag,
                    offered_bytes=self._count("arrived", port, share.tag),
                    dropped_bytes=self._count("refused", port, share.tag),
                )
                for share in booking.receivers
            )
        return report

    def _count(self, what: str, port: int, tag: int | None = None) -> int:
        counter = self._objects.get(("counter", object_name(what, port, tag)))
        return _frame_bytes(counter) if counter else 0

    def _pairs(self, port: int, share: StreamShare) -> dict[int, int]:
        if (address := sole_address(share)) is None:
            return self._by_destination("pairs", port, share.tag)
        return {address: self._count("offered", port, share.tag)}

    def _by_destination(self, what: str, port: int, tag: int | None = None) -> dict[int, int]:
        listed = self._objects.get(("set", object_name(what, port, tag)), {}).get("elem", ())
        elements = (each["elem"] for each in listed if isinstance(each, dict))
        return {int(IPv4Address(e["val"])): _frame_bytes(e["counter"]) for e in elements if "counter" in e}


def remove() -> None:
    # Adding it first makes it no error that it is absent.
    run("nft", "-f", "-", script=f"add table {TABLE}\ndelete table {TABLE}\n")


def _listing() -> list[dict[str, Any]]:
    try:
        return list(ask("nft", "list", "table", *TABLE.split())["nftables"])
    except AgentError:
        tables = (each.get("table", {}) for each in ask("nft", "list", "tables")["nftables"])
        if any(f"{each.get('family')} {each.get('name')}" == TABLE for each in tables):
            raise
        return []


def _frame_bytes(counter: Mapping[str, int]) -> int:
    return counter["bytes"] + ETHERNET_HEADER_BYTES * counter["packets"]
