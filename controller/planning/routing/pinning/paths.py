"""Reads pinned paths back from a grant's routes."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import ANY_LEAF, FIRST_POD, Routes


def follow(fabric: Fabric, routes: Routes, named: Ints, source: Ints, destination: Ints) -> Ints | None:
    """The links from each leaf to another under a label, padded with -1.

    None if one does not simply climb and descend.
    """
    next_hops = defaultdict(list)
    for label, leaf, link in zip(
        routes.label.tolist(), routes.leaf.tolist(), routes.link.tolist(), strict=True
    ):
        next_hops[label, int(fabric.link_source[link]), leaf].append(link)
    paths = np.full((len(named), 2 * int(fabric.tier.max()) - 1), -1)
    for path, label, switch, leaf in zip(
        paths, named.tolist(), source.tolist(), destination.tolist(), strict=True
    ):
        for hop in range(len(path) - 1):
            keys = ((label, switch, each) for each in (leaf, FIRST_POD - int(fabric.pod[leaf]), ANY_LEAF))
            links = next((next_hops[key] for key in keys if key in next_hops), [])
            if switch == leaf or len(links) != 1:
                break
            path[hop], switch = links[0], int(fabric.link_target[links[0]])
        if switch != leaf:
            return None
    return paths
