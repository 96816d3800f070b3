"""`Client.optical`: optical switches, circuits and the mesh."""

from __future__ import annotations

from collections.abc import Iterable

from intents.client.connection import Connection
from intents.optical import MeshPlan, Optics, PodDemand
from intents.proto.weft.v1 import optical_service_pb2 as pb
from intents.proto.weft.v1.optical_service_pb2_grpc import OpticalServiceStub
from intents.wire.messages import from_message, to_message


class OpticalClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(OpticalServiceStub)

    def get(self) -> Optics:
        return from_message(Optics, self._stub.GetOptics(pb.GetOpticsRequest()))

    def optimise(
        self,
        demands: Iterable[PodDemand] = (),
        *,
        history_us: int | None = None,
        spare_ports: int = 0,
        apply: bool = False,
    ) -> MeshPlan:
        """With no demands, it builds for the measured traffic. `get` follows a change that is applied."""
        request = to_message(
            pb.OptimiseMeshRequest,
            demands=demands,
            history_us=history_us,
            spare_ports=spare_ports,
            apply=apply,
        )
        return from_message(MeshPlan, self._stub.OptimiseMesh(request))
