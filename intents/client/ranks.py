"""`Client.ranks`: the order of hosts and NICs that a booking assumes."""

from __future__ import annotations

from dataclasses import dataclass

from intents.client.connection import Connection
from intents.proto.weft.v1 import rank_service_pb2 as pb
from intents.proto.weft.v1.rank_service_pb2_grpc import RankServiceStub
from intents.wire.answers import message


@dataclass(frozen=True, slots=True)
class RailNic:
    rail: int
    address: str


@dataclass(frozen=True, slots=True)
class RankedHost:
    name: str
    nics: tuple[RailNic, ...]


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
        reply = self._stub.GetRanks(message(pb.GetRanksRequest, name=name, tenant=tenant))
        return [RankOrder(each.demand, each.group, tuple(map(_host, each.hosts))) for each in reply.orders]


def _host(host: pb.RankedHost) -> RankedHost:
    return RankedHost(host.name, tuple(RailNic(nic.rail, nic.address) for nic in host.nics))
