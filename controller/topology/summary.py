"""The figures that `weft topology show` prints."""

from __future__ import annotations

from typing import Any

import numpy as np

from controller.model.fabric import Fabric


def summarise(fabric: Fabric) -> dict[str, Any]:
    """A speed of null is one that the file does not give."""
    live = fabric.cable_present
    speeds, counts = np.unique(fabric.speed_bps[live], return_counts=True)
    return {
        "hosts": len(fabric.hosts),
        "switches": len(fabric.switches),
        "links": int(live.sum()),
        "nics": int(live[fabric.nic_cable].sum()),
        "ocs": len(fabric.optical_switches),
        "pods": len(set(fabric.pod[fabric.switches].tolist()) - {-1}),
        "direct": fabric.direct,
        "tiers": [_tier(fabric, tier) for tier in np.unique(fabric.tier[fabric.switches]).tolist()],
        "speeds": [
            {"speed_bps": speed or None, "links": count}
            for speed, count in zip(speeds.tolist(), counts.tolist(), strict=True)
        ],
        "groups": dict(fabric.groups),
    }


def _tier(fabric: Fabric, tier: int) -> dict[str, Any]:
    a, b = fabric.tier[fabric.end_a], fabric.tier[fabric.end_b]
    touches = fabric.cable_present & ((a == tier) | (b == tier))
    far = a + b - tier
    figures: dict[str, Any] = {"tier": tier, "switches": int((fabric.tier[fabric.switches] == tier).sum())}
    for way, chosen in (("down", (far >= 0) & (far < tier)), ("up", far > tier), ("across", far == tier)):
        speeds = fabric.speed_bps[touches & chosen].tolist()
        figures |= {f"links_{way}": len(speeds), f"{way}_bps": sum(speeds) if all(speeds) else None}
    return figures
