"""What Weft does not control about a grant: who steers, who polices and what is assumed."""

from __future__ import annotations

from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.service.state.policing import policing
from intents.model import Steering


def caveats_of(fabric: Fabric, grant: Grant) -> tuple[str, ...]:
    """Nothing where Weft owns the switches."""
    if fabric.steering is Steering.NONE:
        return ("Nothing is enforced: the site's own routing carries this traffic, and nobody polices it.",)
    if fabric.steering is Steering.DESTINATION:
        return (
            "Weft steers by destination, so other traffic to these NICs takes the same paths.",
            *policing(fabric, grant),
        )
    return ()
