"""`Client.twin`: traffic and faults in the controller's model of the fabric."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from intents.client.connection import Connection
from intents.client.fabric import Packet
from intents.proto.weft.v1 import twin_service_pb2 as pb
from intents.proto.weft.v1.twin_service_pb2_grpc import TwinServiceStub
from intents.wire.messages import to_message


@dataclass(frozen=True, slots=True)
class Flow:
    """Unless it `ignores_loss`, a flow slows to what arrives, as TCP does."""

    packet: Packet
    offered_bps: int
    ignores_loss: bool = False


class TwinClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(TwinServiceStub)

    def offer(self, flows: Iterable[Flow]) -> list[int]:
        """Replaces the twin's traffic, and returns the rate that each flow delivers."""
        return list(self._stub.OfferFlows(to_message(pb.OfferFlowsRequest, flows=flows)).delivered_bps)

    def fail(self, target: str) -> str:
        """Powers switches off, or cuts links. Takes a drain's target, and returns its full name."""
        return self._stub.SetEquipment(to_message(pb.SetEquipmentRequest, target=target, up=False)).target

    def restore(self, target: str) -> str:
        return self._stub.SetEquipment(to_message(pb.SetEquipmentRequest, target=target, up=True)).target
