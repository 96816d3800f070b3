"""Reads a topology in any supported format, which it tells by the content."""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric
from controller.topology.builder import Draft
from controller.topology.document import draft_from_document, fabric_from_document
from controller.topology.importers import containerlab, dot, graphml, ibnetdiscover, p4_tutorial, slurm
from controller.topology.importers.sketch import Sketch, counted, some
from controller.topology.structure import components
from intents.documents import Node, parse_document
from intents.errors import InputError
from intents.syntax.units import format_rate
from intents.text import read_text

__all__ = ["Imported", "fabric_from_document", "parse_draft", "parse_topology", "read_topology"]


class Imported(NamedTuple):
    fabric: Fabric
    # What was assumed or left out, as sentences for the user.
    notes: tuple[str, ...]


def read_topology(
    path: str | os.PathLike[str], default_speed_bps: int | None = None, *, need_speeds: bool = True
) -> Imported:
    """Without `need_speeds`, an imported link of unknown speed gets 0: good to show, but not to book on."""
    return parse_topology(read_text(path), default_speed_bps, file=os.fspath(path), need_speeds=need_speeds)


def parse_topology(
    text: str, default_speed_bps: int | None = None, *, file: str = "", need_speeds: bool = True
) -> Imported:
    draft, notes = parse_draft(text, default_speed_bps, file=file, need_speeds=need_speeds)
    return Imported(draft.fabric, notes)


def parse_draft(
    text: str, default_speed_bps: int | None = None, *, file: str = "", need_speeds: bool = True
) -> tuple[Draft, tuple[str, ...]]:
    try:
        found = _parse(text)
        if isinstance(found, Sketch):
            draft = found.build(default_speed_bps or (None if need_speeds else 0))
            notes = found.notes
        else:
            draft = draft_from_document(found, default_speed_bps)
            notes = _assumed_speeds(found, default_speed_bps) if default_speed_bps else []
    except InputError as error:
        raise InputError(error.cause, field=error.field, file=file, line=error.line) from None
    return draft, (*notes, *_gaps(draft.fabric))


def _parse(text: str) -> Sketch | Node:
    for importer in (graphml, dot, ibnetdiscover, slurm):
        if importer.recognises(text):
            sketch: Sketch = importer.read(text)
            return sketch
    root = parse_document(text)
    if not root.is_mapping:
        raise root.error(
            "is not a topology that Weft knows: its own YAML or JSON, ibnetdiscover, Slurm, containerlab, "
            "Graphviz, P4 tutorial JSON or GraphML"
        )
    if containerlab.recognises(root):
        return containerlab.read(root)
    return p4_tutorial.read(root) if p4_tutorial.recognises(root) else root


def _assumed_speeds(root: Node, default_bps: int) -> list[str]:
    links = root.entries().get("links")
    speeds = [link.entries().get("speed") for link in (links.items() if links else ())]
    missing = sum(speed is None or speed.is_null for speed in speeds)
    return [f"Assumed {format_rate(default_bps)} for {missing} of the entries in `links`."] if missing else []


def _gaps(fabric: Fabric) -> list[str]:
    """Says where hosts cannot reach each other, which is legal but seldom meant."""
    notes = []
    a, b = fabric.end_a[fabric.cable_present], fabric.end_b[fabric.cable_present]
    if not len(fabric.hosts):
        notes.append("There are no hosts, so nothing can be booked; traffic engineering works on switches.")
    if len(unlinked := fabric.hosts[~np.isin(fabric.hosts, a)]):
        names = some(fabric.names[host] for host in unlinked)
        notes.append(f"Found {counted(len(unlinked), 'host')} with no link ({names}).")
    islands = np.unique(components(len(fabric.names), a, b)[fabric.switches])
    if len(islands) > 1:
        notes.append(f"The fabric is in {len(islands)} islands, with no path between them.")
    if not fabric.direct and (sideways := int((fabric.tier[a] == fabric.tier[b]).sum())):
        notes.append(
            f"Paths go up the tiers and down, leaving {counted(sideways, 'link')} within a tier unused."
        )
    return notes
