"""Slurm's topology.yaml: a list of named topologies, each a tree, blocks or something else."""

from __future__ import annotations

from controller.topology.document import joined
from controller.topology.importers import slurm
from controller.topology.importers.sketch import Sketch
from controller.topology.notation import some
from intents.documents import Node


def recognises(root: Node) -> bool:
    return root.is_list and any(item.is_mapping and "topology" in item.entries() for item in root.items()[:1])


def read(root: Node) -> Sketch:
    """Takes one tree and one set of blocks: the cluster's default, or else the first."""
    topologies = [item.entries() for item in root.items()]
    for item, given in zip(root.items(), topologies, strict=True):
        if "topology" not in given:
            raise item.error("'topology' is missing")
    topologies.sort(key=lambda given: not ("cluster_default" in given and given["cluster_default"].boolean()))
    tree, block = (next((given for given in topologies if kind in given), None) for kind in ("tree", "block"))
    if tree is None and block is None:
        raise root.error("has no `tree` and no `block`, and Slurm's other topologies name no switches")
    hierarchy = slurm.Hierarchy()
    for entry in tree["tree"].fields(("switches",))["switches"].items() if tree else ():
        given = entry.fields(("switch",), ("children", "nodes"))
        with entry.blame():
            hosts, children = (_names(given.get(key)) for key in ("nodes", "children"))
            hierarchy.add_switch(
                given["switch"].text(), slurm.SwitchLine(entry.file, entry.line, hosts, children)
            )
    for entry in block["block"].fields(("blocks",), ("block_sizes",))["blocks"].items() if block else ():
        given = entry.fields(("block",), ("nodes",))
        with entry.blame():
            hierarchy.add_block(given["block"].text(), _names(given.get("nodes")))
    sketch = hierarchy.sketch()
    if unused := [
        given["topology"].text() for given in topologies if given is not tree and given is not block
    ]:
        sketch.notes.append(f"Ignored the other topologies ({some(unused)}).")
    return sketch


def _names(node: Node | None) -> list[str]:
    return slurm.listed(joined(node)) if node else []
