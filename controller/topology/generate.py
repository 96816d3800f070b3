"""Each shape as a ready fabric. `shapes` has the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import ParamSpec

from controller.model.fabric import Fabric
from controller.topology import shapes
from controller.topology.document import fabric_from_document

_Parameters = ParamSpec("_Parameters")


def _built(shape: Callable[_Parameters, shapes.Document]) -> Callable[_Parameters, Fabric]:
    def build(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Fabric:
        return fabric_from_document(shape(*args, **kwargs))

    return build


leaf_spine = _built(shapes.leaf_spine)
clos = _built(shapes.clos)
rail_optimised = _built(shapes.rail_optimised)
dual_plane = _built(shapes.dual_plane)
torus = _built(shapes.torus)
hypercube = _built(shapes.hypercube)
dragonfly = _built(shapes.dragonfly)
flattened_butterfly = _built(shapes.flattened_butterfly)
ocs_mesh = _built(shapes.ocs_mesh)
multi_site = _built(shapes.multi_site)
llama3 = _built(shapes.llama3)
hpn = _built(shapes.hpn)
