"""Keeps a fabric's stencils. Making one holds up everybody, so each tenant has a ration of new ones."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from controller.model.time import SECOND_US
from controller.planning.admission.planner import Planner
from controller.planning.admission.stencils.sketch import IntentSketch
from controller.planning.admission.stencils.stencil import Stencil, stencil_for
from controller.planning.admission.stencils.vicinity import HostsShape, Surveyor

_KEPT = 256
# A tenant may have this many made at once, and then one for each of these spans.
MOST_NEW = 8
NEW_EVERY_US = 2 * SECOND_US


class StencilLibrary:
    def __init__(self, surveyor: Surveyor) -> None:
        self.surveyor = surveyor
        # The one that was used last comes last.
        self._stencils: dict[tuple[HostsShape, IntentSketch], Stencil | None] = {}
        # By tenant, when its ration will be whole again.
        self._whole_us: dict[str, int] = {}

    def find(self, shape: HostsShape, sketch: IntentSketch, tenant: str, now_us: int) -> Stencil | None:
        try:
            stencil = self._stencils.pop(key := (shape, sketch))
        except KeyError:
            whole_us = max(self._whole_us.get(tenant, now_us), now_us) + NEW_EVERY_US
            if whole_us > now_us + MOST_NEW * NEW_EVERY_US:
                return None
            self._whole_us = {name: at_us for name, at_us in self._whole_us.items() if at_us > now_us}
            self._whole_us[tenant] = whole_us
            if len(self._stencils) == _KEPT:
                del self._stencils[next(iter(self._stencils))]
            stencil = stencil_for(shape, sketch)
        self._stencils[key] = stencil
        return stencil


_libraries: WeakKeyDictionary[Planner, StencilLibrary] = WeakKeyDictionary()


def library_of(planner: Planner) -> StencilLibrary:
    if (library := _libraries.get(planner)) is None:
        library = _libraries[planner] = StencilLibrary(Surveyor(planner.reservations.graph))
    return library
