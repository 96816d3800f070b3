"""Turns lldpd's neighbours into a file for node_exporter's textfile collector.

    lldpcli -f json0 show neighbors | python3 lldp_textfile.py FOLDER/lldp.prom

It is copied to switches, so it needs only Python 3's standard library.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

METRIC = "lldp_neighbour_seen_timestamp_seconds"


def to_metrics(document: Mapping[str, Any], now_s: float) -> str:
    """The value is the time, so that a query can leave out a file that is no longer renewed."""
    lines = [f"# HELP {METRIC} When lldpd last listed this neighbour.", f"# TYPE {METRIC} gauge"]
    for names in sorted(set(_neighbours(document))):
        labels = 'port="{}",neighbour="{}",neighbour_port="{}"'.format(*map(_escaped, names))
        lines.append(f"{METRIC}{{{labels}}} {now_s:.0f}")
    return "\n".join(lines) + "\n"


def _neighbours(document: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for interface in _first(document, "lldp").get("interface", ()):
        chassis, port = _first(interface, "chassis"), _first(interface, "port")
        # By default lldpd identifies a port by its MAC, and has its name in the description.
        port_id = _first(port, "id")
        far_port = port_id if port_id.get("type") in ("ifname", "local") else _first(port, "descr")
        yield interface["name"], _first(chassis, "name").get("value", ""), far_port.get("value", "")


def _first(parent: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    child: Mapping[str, Any] = (parent.get(key) or [{}])[0]
    return child


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def write_textfile(listing: str | bytes, path: Path) -> None:
    """By renaming, so that the exporter never reads half of it."""
    draft = path.with_name(path.name + ".new")
    draft.write_text(to_metrics(json.loads(listing), time.time()), encoding="utf-8")
    draft.replace(path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        write_textfile(sys.stdin.buffer.read(), Path(sys.argv[1]))
    except ValueError:
        sys.exit("expected the output of `lldpcli -f json0 show neighbors`; is lldpd running?")
    except OSError as error:
        sys.exit(f"cannot write {sys.argv[1]}: {error.strerror}")
