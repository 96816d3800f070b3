"""NetBox's cables as CSV: the list's export, or the file that NetBox imports.

Neither has roles or speeds, so names tell the hosts from the switches.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product

from controller.model.fabric import Kind
from controller.model.spreadsheet import from_cell
from controller.topology.importers.roles import first_known, kind_of_name, kinds_by_interfaces
from controller.topology.importers.sketch import Link, Sketch
from controller.topology.notation import counted, some
from controller.topology.numbering import natural_order
from intents.errors import InputError

# Each end's device and interface: in NetBox's exports, in older ones and Nautobot's, and in imports.
_LAYOUTS = (
    ("device_a", "termination_a", "device_b", "termination_b"),
    ("side_a", "termination_a", "side_b", "termination_b"),
    ("side_a_device", "side_a_name", "side_b_device", "side_b_name"),
)
_TELLING = {"termination_a", "termination_a_id", "side_a_device"}
_TITLE_LINES = 20
_NOT_DATA = ("power", "usb")
_PANEL = re.compile(r"patch|panel|(?<![a-z])(pp|odf)(?![a-z])", re.IGNORECASE)
# NetBox prints a device's asset tag, and an interface's label, after its name.
_LABEL = re.compile(r" \([^()]*\)")


def recognises(text: str) -> bool:
    return _header(text) is not None


def read(text: str) -> Sketch:
    sketch = Sketch(may_have_management=True, switch_hint="list them under an overlay's `switches`")
    skipped: Counter[str] = Counter()
    for line, row, columns in _rows(text):
        a, ports_a, b, ports_b = (_listed(row.get(column, "")) for column in columns)
        types = {row.get(f"side_{end}_type", "").lower().rpartition(".")[2] for end in "ab"} - {""}
        status = row.get("status", "").lower()
        if status not in ("", "connected"):
            skipped[f"whose status is {status[:30]}"] += 1
        elif types & {"frontport", "rearport"} or any(_PANEL.search(name) for name in a + b):
            skipped["to patch panels, as the file does not say what a panel joins"] += 1
        elif types - {"interface"} or row.get("type", "").lower() in _NOT_DATA:
            skipped["for power, consoles or circuits"] += 1
        elif not (a and b and ports_a and ports_b):
            skipped["with an end on no device"] += 1
        elif max(map(len, (a, b, ports_a, ports_b))) > 1:
            skipped["with several ends, as the file does not say which joins which"] += 1
        else:
            sketch.links.append(Link(a[0], b[0], line, ports_a[0], ports_b[0]))
    sketch.notes += [f"Left out {counted(count, 'cable')} {why}." for why, count in skipped.items()]
    if not sketch.links:
        raise InputError(" ".join(["has no cable between two interfaces.", *sketch.notes]).removesuffix("."))
    _add_devices(sketch)
    return sketch


def _add_devices(sketch: Sketch) -> None:
    """A device that nothing tells about is a host if it is cabled only to devices that look like switches."""
    by_interfaces = kinds_by_interfaces(sketch.links)
    peers: dict[str, set[str]] = {}
    for link in sketch.links:
        peers.setdefault(link.a, set()).add(link.b)
        peers.setdefault(link.b, set()).add(link.a)
    known = {
        name: by_interfaces.get(name) if kind_of_name(name) is None else kind_of_name(name) for name in peers
    }
    for name in sorted(peers, key=natural_order):
        at_edge = all(known[peer] == Kind.SWITCH for peer in peers[name])
        sketch.add_node(name, first_known(known[name], otherwise=Kind.HOST if at_edge else Kind.SWITCH), None)
    hosts = [name for name, kind in sketch.kinds.items() if kind == Kind.HOST]
    sketch.notes.append(
        f"Took {counted(len(hosts), 'device')} as hosts, by their names and interfaces "
        f"({some(hosts) or 'none'}), and the rest as switches. "
        "An overlay's `hosts` and `switches` can correct that."
    )


def _listed(cell: str) -> list[str]:
    names = (name.strip() for name in _LABEL.sub("", cell).split(","))
    return [name for name in names if name not in ("", "—")]


def _header(text: str) -> tuple[int, str, list[str]] | None:
    """The header's place among the lines, its delimiter and its columns."""
    for (place, line), delimiter in product(enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]), ",;\t"):
        cells = line[:10_000].split(delimiter)
        names = [re.sub(r"[\s_-]+", "_", cell.strip().strip('"').strip().casefold()) for cell in cells]
        if len(names) > 1 and _TELLING.intersection(names) and not line.startswith("#"):
            names = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            return place, delimiter, [re.sub(r"[\s_-]+", "_", name.strip().casefold()) for name in names]
    return None


def _rows(text: str) -> Iterator[tuple[int, dict[str, str], tuple[str, ...]]]:
    place, delimiter, names = _header(text) or (0, ",", [])
    columns = next((layout for layout in _LAYOUTS if set(layout) <= set(names)), None)
    if columns is None:
        raise InputError(
            "needs the columns Device A, Termination A, Device B and Termination B; "
            "export All Data from NetBox",
            line=place + 1,
        )
    if twice := [name for name in (*columns, "status") if names.count(name) > 1]:
        raise InputError(f"two columns are named {twice[0]!r}", line=place + 1)
    lines = (f"{line}\n" for line in islice(text.split("\n"), place + 1, None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    needed = max(map(names.index, columns)) + 1
    try:
        for cells in ([from_cell(cell.strip()) for cell in row] for row in reader):
            line = place + 1 + reader.line_num
            if not any(cells) or (cells[0].startswith(("#", "```")) and len(cells) < needed):
                continue
            if len(cells) < needed or any(cells[len(names) :]):
                raise InputError(
                    f"the header has {len(names)} cells, and this line has {len(cells)}", line=line
                )
            yield line, dict(zip(names, cells, strict=False)), columns
    except csv.Error as error:
        raise InputError(str(error), line=place + 1 + reader.line_num) from None
