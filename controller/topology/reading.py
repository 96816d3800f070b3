"""Reads a topology in any supported format, which it tells by the content."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric
from controller.topology import overlay
from controller.topology.builder import Draft, build_draft
from controller.topology.document import fabric_from_document, outline_from_document
from controller.topology.importers import (
    containerlab,
    dot,
    graphml,
    ibnetdiscover,
    netbox,
    p4_tutorial,
    side_networks,
    slurm,
    slurm_yaml,
)
from controller.topology.importers.sketch import Sketch
from controller.topology.notation import counted, some
from controller.topology.numbering import components
from controller.topology.outline import Outline
from controller.topology.sources import Source, Sources
from intents.documents import Node, parse_document
from intents.errors import InputError
from intents.syntax.units import format_rate
from intents.text import read_text, refuse_fences, unfenced

__all__ = ["Imported", "bundle", "fabric_from_document", "parse_draft", "parse_topology", "read_topology"]


class Imported(NamedTuple):
    fabric: Fabric
    # What was assumed or left out, as sentences for the user.
    notes: tuple[str, ...]


def read_topology(
    path: str | os.PathLike[str],
    default_speed_bps: int | None = None,
    *,
    need_speeds: bool = True,
    need_switches: bool = True,
) -> Imported:
    """Without `need_speeds`, an imported link of unknown speed gets 0: good to show, but not to book on."""
    sources = Sources(read_text(path), os.fspath(path))
    draft, notes = _draft(sources, default_speed_bps, need_speeds, need_switches)
    return Imported(draft.fabric, notes)


def parse_topology(
    text: str, default_speed_bps: int | None = None, *, file: str = "", need_speeds: bool = True
) -> Imported:
    draft, notes = parse_draft(text, default_speed_bps, file=file, need_speeds=need_speeds)
    return Imported(draft.fabric, notes)


def parse_draft(
    text: str, default_speed_bps: int | None = None, *, file: str = "", need_speeds: bool = True
) -> tuple[Draft, tuple[str, ...]]:
    """`file` is the local file that the text came from. Give none for a client's text: it opens others."""
    return _draft(Sources(text, file), default_speed_bps, need_speeds, need_switches=True)


def bundle(path: str, default_speed_bps: int | None) -> str:
    """Checks a local topology, and returns it with the files that it names, to send to a controller."""
    sources = Sources(read_text(path), path)
    _draft(sources, default_speed_bps, need_speeds=True, need_switches=True)
    return sources.bundled()


@contextmanager
def _within(file: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, field=error.field, file=error.file or file, line=error.line) from None


def _draft(
    sources: Sources, default_bps: int | None, need_speeds: bool, need_switches: bool
) -> tuple[Draft, tuple[str, ...]]:
    source = sources.main
    with _within(source.file):
        found = _parse(source, sources, {})
        if isinstance(found, Sketch):
            outline = _outline(found)
        elif overlay.recognises(found):
            additions = overlay.Overlay(found)
            source, outline = _imported(additions, sources)
            additions.amend(outline)
            default_bps = additions.default_speed_bps or default_bps
        else:
            outline = outline_from_document(found, default_bps)
            outline.notes += _assumed_speeds(found, default_bps) if default_bps else []
    with _within(source.file):
        outline.settle_speeds(default_bps or (None if need_speeds else 0))
        draft = build_draft(outline)
        if need_switches and not len(draft.fabric.switches):
            raise InputError(
                "has no switches; to add blocks to a fabric, list both under an overlay's `import`"
            )
    return draft, (*outline.notes, *_gaps(draft.fabric))


def _parse(source: Source, sources: Sources, node_names: dict[int, str]) -> Sketch | Node:
    source = source._replace(text=unfenced(source.text))
    text = source.text
    for importer in (graphml, dot):
        if importer.recognises(text):
            sketch: Sketch = importer.read(text)
            return sketch
    if ibnetdiscover.recognises(text):
        return ibnetdiscover.read(text, node_names)
    if slurm.recognises(text):
        return slurm.read(source, sources)
    if netbox.recognises(text):
        return netbox.read(text)
    root = parse_document(text, file=source.file)
    if slurm_yaml.recognises(root):
        return slurm_yaml.read(root)
    if not root.is_mapping:
        refuse_fences(text, source.file)
        raise root.error(
            "is not a topology that Weft knows: its own YAML or JSON, ibnetdiscover, Slurm, NetBox's cables, "
            "containerlab, Graphviz, P4 tutorial or p4-utils JSON, or GraphML"
        )
    if p4_tutorial.recognises(root):
        return p4_tutorial.read(root)
    return containerlab.read(root) if containerlab.recognises(root) else root


def _outline(sketch: Sketch) -> Outline:
    sketch.check()
    side_networks.leave_out(sketch)
    outline = sketch.outline()
    slurm.label_blocks(outline, sketch.blocks)
    return outline


def _imported(additions: overlay.Overlay, sources: Sources) -> tuple[Source, Outline]:
    """One of an overlay's imports has the cabling. The others may only add Slurm's blocks."""

    def read(path: Node) -> Source:
        with path.blame():
            return sources.read(path.text(), sources.main.file)

    node_names = {}
    if additions.node_name_map:
        with _within((source := read(additions.node_name_map)).file):
            node_names = ibnetdiscover.read_node_name_map(source.text)
    cabling: tuple[Source, Outline] | None = None
    blocks: dict[str, str] = {}
    for path in additions.imports:
        with _within((source := read(path)).file):
            found = _parse(source, sources, node_names)
            if isinstance(found, Sketch) and found.blocks and not found.links:
                blocks |= found.blocks
            elif cabling:
                raise path.error(
                    f"{cabling[0].file} has the cabling, so this file may have only Slurm's blocks"
                )
            elif isinstance(found, Sketch):
                additions.choose(found)
                cabling = source, _outline(found)
            elif overlay.recognises(found):
                raise path.error("an overlay cannot import another overlay")
            else:
                additions.refuse_choices()
                cabling = source, outline_from_document(found, 0)
    if cabling is None:
        raise additions.imports[0].error("blocks name no switches; import a file with the cabling too")
    slurm.label_blocks(cabling[1], blocks)
    return cabling


def _assumed_speeds(root: Node, default_bps: int) -> list[str]:
    links = root.entries().get("links")
    speeds = [link.entries().get("speed") for link in (links.items() if links else ())]
    missing = sum(speed is None or speed.is_null for speed in speeds)
    return [f"Assumed {format_rate(default_bps)} for {missing} of the entries in `links`."] if missing else []


def _gaps(fabric: Fabric) -> list[str]:
    """Says where hosts cannot reach each other, which is legal but seldom meant."""
    if not len(fabric.switches):
        return [
            "There are no switches. To add these blocks to a fabric, list both under an overlay's `import`."
        ]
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
    if len(high := a[(fabric.tier[a] == 0) & (fabric.tier[b] > 1)]):
        notes.append(
            f"Found {counted(len(high), 'NIC')} above tier 1 ({some(fabric.names[host] for host in high)}). "
            "Such a NIC reaches only what a path up the tiers and then down does."
        )
    if not fabric.direct and (sideways := int((fabric.tier[a] == fabric.tier[b]).sum())):
        notes.append(
            f"Paths go up the tiers and down, leaving {counted(sideways, 'link')} within a tier unused. "
            "To allow any path, set `direct: true`."
        )
    return notes
