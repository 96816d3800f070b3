"""How RoCE comes to carry a DSCP. Its NIC bypasses the kernel, so the job must ask for one."""

from __future__ import annotations

from intents.model import Match
from intents.syntax.words import ROCE_PORT
from intents.validation import UDP

TRAFFIC_CLASS_VARIABLES = ("NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS")
# These say that the sender heeds marks, as in UCX's own default.
_ECN_CAPABLE = 2


def traffic_class(dscp: int) -> int:
    """The DSCP and then two bits for ECN."""
    return dscp << 2 | _ECN_CAPABLE


def covers_roce(match: Match) -> bool:
    ports = match.destination_ports
    return match.protocol in (None, UDP) and (ports is None or ports.first <= ROCE_PORT <= ports.last)
