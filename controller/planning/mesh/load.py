"""How hard a traffic matrix loads a mesh. `links` and `demand` are [pod, pod], in units of one circuit."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats, Ints


def hop_counts(links: Ints) -> Floats:
    """Infinite between pods that are cut off from each other."""
    hops, reached = np.where(np.eye(len(links)), 0, np.inf), np.eye(len(links))
    for step in range(1, len(links)):
        reached = ((reached @ links > 0) & np.isinf(hops)).astype(np.float64)
        if not reached.any():
            break
        hops[reached > 0] = step
    return hops


def shortest_path_loads(links: Ints, demand: Floats) -> Floats:
    """What each pair's links carry if every pod splits over its next hops on shortest paths, by capacity."""
    hops = hop_counts(links)
    load, waiting = np.zeros(links.shape), demand.astype(np.float64)
    for step in range(int(hops[np.isfinite(hops)].max()), 0, -1):
        # All three are [pod, destination].
        nearer = (hops == step - 1).astype(np.float64)
        per_link = np.where(hops == step, waiting, 0) / np.maximum(links @ nearer, 1)
        load += links * (per_link @ nearer.T)
        waiting += nearer * (links.T @ per_link)
    return load


def shortest_path_utilisation(links: Ints, demand: Floats) -> float:
    """The busiest link's. Infinite if pods with demand between them are cut off."""
    if np.isinf(hop_counts(links)[demand > 0]).any():
        return np.inf
    return float((shortest_path_loads(links, demand) / np.maximum(links, 1)).max())


def utilisation_bound(degree: Ints, demand: Floats) -> float:
    """No mesh and no routing does better: all that a pod sends, or receives, must cross its own ports."""
    between = demand - np.diag(np.diag(demand))
    return float((np.maximum(between.sum(axis=0), between.sum(axis=1)) / np.maximum(degree, 1)).max())
