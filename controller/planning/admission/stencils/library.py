"""Keeps a fabric's stencils. Making one takes real planning, which is left to whoever can stop it."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from controller.planning.admission.planner import Planner
from controller.planning.admission.stencils.sketch import IntentSketch
from controller.planning.admission.stencils.stencil import Stencil
from controller.planning.admission.stencils.vicinity import HostsShape, Surveyor

_KEPT = 256


class NewShape(Exception):
    """Nothing can be copied until the result of `stencil_for(shape, sketch)` is added."""

    def __init__(self, shape: HostsShape, sketch: IntentSketch) -> None:
        self.shape, self.sketch = shape, sketch


class StencilLibrary:
    def __init__(self, surveyor: Surveyor) -> None:
        self.surveyor = surveyor
        # The one that was used last comes last.
        self._stencils: dict[tuple[HostsShape, IntentSketch], Stencil | None] = {}

    def find(self, shape: HostsShape, sketch: IntentSketch) -> Stencil | None:
        """None if that shape cannot be copied. Raises NewShape."""
        try:
            stencil = self._stencils.pop(key := (shape, sketch))
        except KeyError:
            raise NewShape(shape, sketch) from None
        self._stencils[key] = stencil
        return stencil

    def add(self, shape: HostsShape, sketch: IntentSketch, stencil: Stencil | None) -> None:
        self._stencils.setdefault((shape, sketch), stencil)
        if len(self._stencils) > _KEPT:
            del self._stencils[next(iter(self._stencils))]


_libraries: WeakKeyDictionary[Planner, StencilLibrary] = WeakKeyDictionary()


def library_of(planner: Planner) -> StencilLibrary:
    if (library := _libraries.get(planner)) is None:
        library = _libraries[planner] = StencilLibrary(Surveyor(planner.reservations.graph))
    return library
