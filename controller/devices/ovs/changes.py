"""The OpenFlow messages that carry out one write, in an order that loses no packet."""

from __future__ import annotations

from itertools import count

from controller.devices.ovs import flows, pipeline
from controller.devices.ovs.connection import Message
from controller.devices.ovs.flows import FlowId
from controller.devices.ovs.readback import (
    BrokenSkeleton,
    Installed,
    Inventory,
    StrayGroup,
    StrayMeter,
    handle_of,
)
from controller.model.rules import ForeignRule, Rule


class Changes:
    """Collects messages, each with the rule that it serves, and updates the inventory as if they were sent.

    Meters cannot join a bundle. They are made before the flows that use them, and removed after, because
    removing a meter also removes its flows.
    """

    def __init__(self, inventory: Inventory, scale: float) -> None:
        self.before: list[tuple[object, Message]] = []
        self.bundle: list[tuple[object, Message]] = []
        self.after: list[tuple[object, Message]] = []
        self._inventory = inventory
        self._scale = scale
        self._unused_meter_ids = (number for number in count(1) if number not in inventory.meter_ids)

    def put(self, rule: Rule) -> None:
        old = self._inventory.rules.get(rule.key) or Installed(rule, ())
        meter, meter_id = pipeline.meter_of(rule, self._scale), 0
        if meter:
            meter_id = old.meter_id or next(self._unused_meter_ids)
            self._inventory.meter_ids.add(meter_id)
            if meter != old.meter:
                self.before.append((rule, flows.set_meter(meter_id, meter, exists=bool(old.meter))))
        elif old.meter:
            self._delete_meter(rule, old.meter_id)

        new = pipeline.flows_of(rule, meter_id)
        for flow in new:
            if flow not in old.flows:
                self.bundle.append((rule, flows.add_flow(flow)))
                # A foreign flow with this id is overwritten, and deleting it later would delete the rule.
                self._inventory.strays.pop(handle_of(flow.id), None)
        kept = {flow.id for flow in new}
        self.bundle += [(rule, flows.delete_flow(flow.id)) for flow in old.flows if flow.id not in kept]
        self._inventory.rules[rule.key] = Installed(rule, new, meter, meter_id)

    def delete(self, rule: Rule) -> None:
        if isinstance(rule, ForeignRule):
            self._delete_stray(rule)
        elif old := self._inventory.rules.pop(rule.key, None):
            self.bundle += [(rule, flows.delete_flow(flow.id)) for flow in old.flows]
            if old.meter:
                self._delete_meter(rule, old.meter_id)

    def release_meter_ids(self) -> None:
        """Call once the messages are sent. Until then an id that is being freed must not be given out."""
        self._inventory.meter_ids -= {getattr(message, "meter_id", 0) for _, message in self.after}

    def _delete_stray(self, rule: ForeignRule) -> None:
        match stray := self._inventory.strays.pop(rule.handle, None):
            case FlowId():
                self.bundle.append((rule.description, flows.delete_flow(stray)))
            case BrokenSkeleton(flow):
                self.bundle.append((rule.description, flows.add_flow(flow)))
            case StrayMeter(meter_id):
                self._delete_meter(rule.description, meter_id)
            case StrayGroup(group_id):
                self.after.append((rule.description, flows.delete_group(group_id)))

    def _delete_meter(self, subject: object, meter_id: int) -> None:
        self.after.append((subject, flows.delete_meter(meter_id)))
