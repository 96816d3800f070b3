"""Turns a stencil to the emptiest links, and checks the copy against the books.

The copy stands only where the links between switches have plenty of room. The planner would then promise the
same, and nothing is lost by choosing paths more simply than it does.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Request
from controller.model.time import Window
from controller.planning.admission.planner import Planner
from controller.planning.admission.reservations import Reservations, hosts_of
from controller.planning.admission.stencils.library import library_of
from controller.planning.admission.stencils.sketch import sketched

# The part of a link between switches that may be taken, in halvings. Judged by all that is booked, whatever
# its window, it is an eighth. Only failing that are the timelines read, and then it is a half.
_OF_TOTALS, _OF_PEAKS = 3, 1


def stencilled(planner: Planner, request: Request, now_us: int) -> Grant | None:
    """A grant for a new intent, already widened, or None if it takes planning. Raises NewShape."""
    if (small := sketched(planner.fabric, request.intent)) is None:
        return None
    library = library_of(planner)
    if (around := library.surveyor.around(small.hosts)) is None:
        return None
    if (stencil := library.find(around.shape, small.sketch)) is None:
        return None
    limit_ns = request.intent.max_latency_ns
    if limit_ns is not None and any(each.latency_ns > limit_ns for each in stencil.grants):
        return None
    start_us, end_us = request.window
    window, graph = Window(min(max(start_us, now_us), end_us - 1), end_us), planner.reservations.graph
    books = [planner.reservations]
    if planner.in_force is not planner.reservations or len(stencil.grants) > 1:
        books.append(planner.in_force)
    rates = stencil.rates(small.scale)

    def placed(booked: list[Callable[[Ints], Ints]], halvings: int) -> Ints | None:
        trunks = around.trunks
        for turns, favoured in stencil.choices:
            trunks = trunks.take(turns[np.add.reduce(booked[-1](trunks[favoured]), axis=1).argmin()])
        links = np.concatenate((trunks, around.nic_links))
        for others, which in zip(booked, (0, -1), strict=False):
            own = links[stencil.grants[which].links]
            limits = graph.capacity[own] >> stencil.is_trunk[which] * halvings
            if np.count_nonzero(others(own) + rates[which].links > limits):
                return None
        return links

    peaks = [each.links.during(window) for each in books]
    links = placed([each.at_most for each in peaks], _OF_TOTALS)
    if links is None and (links := placed([each.of for each in peaks], _OF_PEAKS)) is None:
        return None
    grant = stencil.grant(graph, around, links, request, small.scale)
    for reservations, own in zip(books, (grant.reserve or grant, grant), strict=False):
        if not _is_clear(reservations, request, own, window, now_us):
            return None
    return grant


def _is_clear(books: Reservations, request: Request, grant: Grant, window: Window, now_us: int) -> bool:
    """Whether it has no rival, and fits the switches' tables."""
    if any(books.coincides(request, window, each) for each in books.claims.rivals_of(grant, window)):
        return False
    if books.isolated and any(books.across_isolation(hosts_of(books.graph.fabric, grant), False, window)):
        return False
    return not np.count_nonzero(books.tables.excess(grant, window, now_us))
