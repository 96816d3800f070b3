"""Converts `intents.optical` to and from its messages."""

from __future__ import annotations

from dataclasses import asdict

from intents import optical
from intents.answers import Circuit
from intents.proto.weft.v1 import intent_service_pb2
from intents.proto.weft.v1 import optical_service_pb2 as pb
from intents.wire.intent import duration_from_proto, duration_to_proto, time_from_proto, time_to_proto

_STATE_PREFIX = "CIRCUIT_STATE_"


def optics_to_proto(optics: optical.Optics) -> pb.Optics:
    return pb.Optics(
        switches=[
            pb.OpticalSwitch(
                name=switch.name,
                problem=switch.problem,
                dark_time=duration_to_proto(switch.dark_time_us),
                turnaround=duration_to_proto(switch.turnaround_us),
                fibres=[pb.Fibre(**asdict(fibre)) for fibre in switch.fibres],
                foreign=[pb.CrossConnect(**asdict(pair)) for pair in switch.foreign],
            )
            for switch in optics.switches
        ],
        circuits=[
            pb.CircuitStatus(
                circuit=intent_service_pb2.Circuit(**asdict(each.circuit)),
                state=pb.CircuitState.Value(_STATE_PREFIX + each.state),
                speed_bps=each.speed_bps,
                standing=each.standing,
                problem=each.problem,
                uses=map(_use_to_proto, each.uses),
            )
            for each in optics.circuits
        ],
        mesh_stages_left=optics.mesh_stages_left,
        mesh_failure=optics.mesh_failure,
    )


def optics_from_proto(optics: pb.Optics) -> optical.Optics:
    return optical.Optics(
        switches=tuple(
            optical.OpticalSwitch(
                name=switch.name,
                problem=switch.problem,
                dark_time_us=duration_from_proto(switch.dark_time),
                turnaround_us=duration_from_proto(switch.turnaround),
                fibres=tuple(optical.Fibre(port=f.port, end=f.end, problem=f.problem) for f in switch.fibres),
                foreign=tuple(optical.CrossConnect(p.input_port, p.output_port) for p in switch.foreign),
            )
            for switch in optics.switches
        ),
        circuits=tuple(
            optical.CircuitStatus(
                circuit=_circuit(each.circuit),
                state=optical.CircuitState(pb.CircuitState.Name(each.state).removeprefix(_STATE_PREFIX)),
                speed_bps=each.speed_bps,
                standing=each.standing,
                problem=each.problem,
                uses=tuple(map(_use_from_proto, each.uses)),
            )
            for each in optics.circuits
        ),
        mesh_stages_left=optics.mesh_stages_left,
        mesh_failure=optics.mesh_failure,
    )


def plan_to_proto(plan: optical.MeshPlan) -> pb.MeshPlan:
    return pb.MeshPlan(**asdict(plan))


def plan_from_proto(plan: pb.MeshPlan) -> optical.MeshPlan:
    fields = pb.MeshPair.DESCRIPTOR.fields_by_name
    return optical.MeshPlan(
        pairs=tuple(
            optical.MeshPair(**{name: getattr(pair, name) for name in fields}) for pair in plan.pairs
        ),
        stages=tuple(
            optical.MeshStage(tuple(map(_circuit, stage.disconnect)), tuple(map(_circuit, stage.connect)))
            for stage in plan.stages
        ),
        utilisation_before=plan.utilisation_before if plan.HasField("utilisation_before") else None,
        utilisation_after=plan.utilisation_after if plan.HasField("utilisation_after") else None,
        utilisation_bound=plan.utilisation_bound,
        applied=plan.applied,
    )


def _circuit(circuit: intent_service_pb2.Circuit) -> Circuit:
    return Circuit(circuit.ocs, circuit.a, circuit.b)


def _use_to_proto(use: optical.CircuitUse) -> pb.CircuitUse:
    return pb.CircuitUse(
        tenant=use.tenant,
        name=use.name,
        start_time=time_to_proto(use.start_us),
        end_time=time_to_proto(use.end_us),
        booked_bps=use.booked_bps,
        dedicated=use.dedicated,
    )


def _use_from_proto(use: pb.CircuitUse) -> optical.CircuitUse:
    return optical.CircuitUse(
        tenant=use.tenant,
        name=use.name,
        start_us=time_from_proto(use.start_time),
        end_us=time_from_proto(use.end_time) if use.HasField("end_time") else None,
        booked_bps=use.booked_bps,
        dedicated=use.dedicated,
    )
