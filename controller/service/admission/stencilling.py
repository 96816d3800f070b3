"""Has the writer copy a small intent's grant from a stencil. A new shape's stencil comes from a planner."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from controller.planning.admission.stencils.library import NewShape, library_of
from controller.planning.admission.stencils.sketch import IntentSketch
from controller.planning.admission.stencils.stencil import Stencil, stencil_for
from controller.planning.admission.stencils.vicinity import HostsShape
from controller.service.planners.pool import Planners, Turn
from controller.service.state.transaction import Transaction
from controller.service.state.writer import RequestKey

T = TypeVar("T")

# Calls that arrive together all find the same shape new.
_recent_stencil = lru_cache(maxsize=8)(stencil_for)


async def with_stencils(
    planners: Planners, turn: Turn, work: Callable[[Transaction], T], key: RequestKey | None
) -> T:
    """As `Planners.at_once`, for work that may raise NewShape. Raises OverBudget."""
    try:
        return await planners.at_once(turn, work, key)
    except NewShape as new:
        shape, sketch = new.shape, new.sketch
    stencil = await planners.ask(turn, partial(_make, shape, sketch))

    def add_and_work(tx: Transaction) -> T:
        library_of(tx.planner).add(shape, sketch, stencil)
        return work(tx)

    return await planners.at_once(turn, add_and_work, key)


def _make(shape: HostsShape, sketch: IntentSketch, _: Transaction) -> Stencil | None:
    return _recent_stencil(shape, sketch)
