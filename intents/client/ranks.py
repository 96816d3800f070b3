"""`Client.ranks`: the order of hosts and NICs that a booking assumes."""

from __future__ import annotations

from dataclasses import dataclass

from intents.client.connection import Connection
from intents.proto.weft.v1 import rank_service_pb2 as pb
from intents.proto.weft.v1.rank_service_pb2_grpc import RankServiceStub
from intents.wire.messages import from_message, to_message


@dataclass(frozen=True, slots=True)
class RailNic:
    rail: int
    address: str
    interface: str = ""
    further_addresses: tuple[str, ...] = ()
    # Where the leaf sends the packets for `address`, and for each of `further_addresses`.
    mac: str = ""
    further_macs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RankedHost:
    """`name` is as the intent spells it, or else as the topology does."""

    name: str
    nics: tuple[RailNic, ...]
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RankOrder:
    """The hosts of one group in one of the intent's demands."""

    demand: int
    group: str
    hosts: tuple[RankedHost, ...]


class RankClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(RankServiceStub)

    def of(self, name: str, *, tenant: str = "") -> list[RankOrder]:
        reply = self._stub.GetRanks(to_message(pb.GetRanksRequest, name=name, tenant=tenant))
        return [from_message(RankOrder, each) for each in reply.orders]
