"""The optical layer as callers see it."""

from __future__ import annotations

from controller.model.fabric import Fabric
from controller.model.grant import FibrePair, Grant
from controller.model.time import FOREVER_US
from controller.planning.calendar.optical_ports import HANDLING_US, PortHold
from controller.service.access.callers import Caller
from controller.service.optical.manager import CircuitManager
from controller.service.optical.patcher import Patcher
from controller.service.optical.stages import describe_fibre
from controller.service.state.writer import Writer
from intents import answers
from intents.optical import (
    CircuitState,
    CircuitStatus,
    CircuitUse,
    CrossConnect,
    Fibre,
    OpticalSwitch,
    Optics,
)


def overview(writer: Writer, manager: CircuitManager, caller: Caller) -> Optics:
    fabric, calendar = writer.fabric, manager.calendar

    def use(hold: PortHold) -> CircuitUse:
        record, grant = writer.cache.intents[hold.number], writer.cache.grants[hold.number]
        visible = caller.sees(record.tenant)
        return CircuitUse(
            tenant=record.tenant if visible else "",
            name=record.intent.name if visible else "",
            start_us=hold.window.start_us,
            end_us=hold.window.end_us if hold.window.end_us < FOREVER_US else None,
            booked_bps=max(booked_bps(grant, fibre) for fibre in hold.circuit),
            dedicated=hold.dedicated,
        )

    circuits = {hold.circuit for hold in calendar.holds()} | calendar.mesh.standing | manager.stages.keys()
    return Optics(
        switches=tuple(_switch(fabric, manager, patcher) for patcher in manager.patchers),
        circuits=tuple(
            CircuitStatus(
                circuit=circuit_view(fabric, circuit),
                state=CircuitState(manager.stages.get(circuit, CircuitState.PLANNED)),
                speed_bps=int(fabric.speed_bps[list(circuit)].min()),
                standing=circuit in calendar.mesh.standing,
                problem=manager.troubles[circuit].message if circuit in manager.troubles else "",
                uses=tuple(map(use, sorted(calendar.owners(circuit), key=lambda hold: hold.window))),
            )
            for circuit in sorted(circuits)
        ),
        mesh_stages_left=len(manager.rollout.steps),
        mesh_failure=manager.rollout.failure,
    )


def circuit_view(fabric: Fabric, circuit: FibrePair) -> answers.Circuit:
    a, b = (describe_fibre(fabric, fibre) for fibre in circuit)
    return answers.Circuit(fabric.names[fabric.end_b[circuit.fibre_a]], a, b)


def booked_bps(grant: Grant, fibre: int) -> int:
    """What a grant sends into a fibre."""
    return int(grant.link_bps[grant.links == 2 * fibre].sum())


def _switch(fabric: Fabric, manager: CircuitManager, patcher: Patcher) -> OpticalSwitch:
    def problem(fibre: int) -> str:
        strikes = manager.calendar.faults.suspicion.get(fibre)
        return patcher.bad_fibres.get(fibre) or (f"lately dark in {strikes} circuit(s)" if strikes else "")

    dark_us = sum(fabric.ocs_timing[patcher.ocs])
    return OpticalSwitch(
        name=patcher.name,
        problem=patcher.problem,
        dark_time_us=dark_us,
        turnaround_us=dark_us + HANDLING_US,
        fibres=tuple(
            Fibre(
                port=port,
                end=describe_fibre(fabric, fibre),
                problem=problem(fibre),
                interface=fabric.port_name(2 * fibre + 1),
                switch=fabric.names[fabric.end_a[fibre]],
                switch_port=fabric.port_a.item(fibre),
            )
            for port, fibre in patcher.fibre_at.items()
        ),
        foreign=tuple(CrossConnect(*pair) for pair in sorted(patcher.foreign().items())),
    )
