"""Reads a topology file."""

from __future__ import annotations

import os
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.topology.document import fabric_from_document
from intents.documents import read_document

__all__ = ["Imported", "fabric_from_document", "read_topology"]


class Imported(NamedTuple):
    fabric: Fabric
    # What was assumed or left out, as sentences for the user.
    notes: tuple[str, ...]


def read_topology(path: str | os.PathLike[str], default_speed_bps: int | None = None) -> Imported:
    return Imported(fabric_from_document(read_document(path), default_speed_bps), ())
