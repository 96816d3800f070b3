"""The output of `ibnetdiscover`: a record for each device, with a line for each cabled port.

It knows adapters, not hosts. Adapters are joined into hosts by their descriptions, which the usual drivers
set to "hostname device".
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch, counted, natural_order, some
from intents.errors import InputError

_DEVICE = re.compile(r'^[ \t]*(Switch|Ca|Rt)[ \t]+\d+[ \t]+"([^"]+)"(?:[ \t]*#[ \t]*"(.*)")?', re.MULTILINE)
_PORT = re.compile(r'\[(\d{1,3})\](?:\[ext \d+\])?(?:\(\w+\))?\s*"([^"]+)"\s*\[(\d{1,3})\](.*)')
_OTHER = re.compile(r"$|#|\w+=|Chassis\b|Non-Chassis|Hostname:|ibwarn:")
_WIDTH_AND_SPEED = re.compile(r"\b(\d{1,2})x([A-Z]DR(?:10)?)\b")
# What a lane carries after line coding.
_LANE_MBPS = {
    "SDR": 2_000, "DDR": 4_000, "QDR": 8_000, "FDR10": 10_000, "FDR": 13_636,
    "EDR": 25_000, "HDR": 50_000, "NDR": 100_000, "XDR": 200_000,
}  # fmt: skip
_HOST_AND_DEVICE = re.compile(r"(\S+)(?:\s+(\S*\d))?")
_DEFAULT_HOST_NAMES = frozenset({"localhost", "ubuntu", "debian", "linux", "(none)", "unknown"})


class _IbPort(NamedTuple):
    peer: str
    peer_port: int
    speed_bps: int | None
    line: int


@dataclass
class _Device:
    kind: str
    description: str
    line: int
    ports: dict[int, _IbPort] = field(default_factory=dict)


class _Nic(NamedTuple):
    host: str
    number: int


def recognises(text: str) -> bool:
    return bool(_DEVICE.search(text) or re.search(r"(?m)^vendid=0x", text))


def read(text: str) -> Sketch:
    devices = _parse(text)
    _check_both_ends(devices)
    sketch = Sketch()
    names = {guid: _switch_name(guid, each) for guid, each in devices.items() if each.kind == "Switch"}
    # Sorted, so that the result does not depend on where the discovery started.
    switches = sorted(names, key=lambda guid: (natural_order(names[guid]), guid))
    for guid in switches:
        sketch.add_node(guid, Kind.SWITCH, devices[guid].line, names[guid])
    nics = _find_nics(devices, sketch)
    for (guid, number), nic in sorted(nics.items(), key=lambda item: (natural_order(item[1].host), item[1])):
        port = devices[guid].ports[number]
        if nic.host not in sketch.kinds:
            sketch.add_node(nic.host, Kind.HOST, devices[guid].line)
        if port.peer in names:
            sketch.links.append(_link(nic.host, nic.number, port))
    place = {guid: position for position, guid in enumerate(switches)}
    for guid in switches:
        for number, port in sorted(devices[guid].ports.items()):
            if (place[guid], number) < (place.get(port.peer, -1), port.peer_port):
                sketch.links.append(_link(guid, number, port))
    return sketch


def _link(near: str, number: int, port: _IbPort) -> Link:
    return Link(near, port.peer, port.line, str(number), str(port.peer_port), port.speed_bps)


def _parse(text: str) -> dict[str, _Device]:
    devices: dict[str, _Device] = {}
    device = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := _DEVICE.match(line):
            if match[2] in devices:
                raise InputError(
                    f"{match[2]} has a record already, on line {devices[match[2]].line}", line=number
                )
            device = devices[match[2]] = _Device(match[1], (match[3] or "").strip(), number)
        elif device and (match := _PORT.match(line)):
            if int(match[1]) in device.ports:
                raise InputError(f"port {match[1]} is listed twice", line=number)
            rate = _WIDTH_AND_SPEED.search(match[4].rpartition('"')[2])
            speed = int(rate[1]) * _LANE_MBPS.get(rate[2], 0) * 10**6 if rate else 0
            device.ports[int(match[1])] = _IbPort(match[2], int(match[3]), speed or None, number)
        elif not _OTHER.match(line):
            raise InputError(f"expected a device or one of its ports, found {line[:60]!r}", line=number)
    return devices


def _check_both_ends(devices: dict[str, _Device]) -> None:
    for guid, device in devices.items():
        for number, port in device.ports.items():
            if port.peer not in devices:
                raise InputError(f"{port.peer} has no record; is the file cut short?", line=port.line)
            back = devices[port.peer].ports.get(port.peer_port)
            if back is None or (back.peer, back.peer_port) != (guid, number):
                cause = (
                    f"the record of {port.peer}, on line {devices[port.peer].line}, does not have this link"
                )
                raise InputError(cause, line=port.line)


def _switch_name(guid: str, device: _Device) -> str:
    """A managed switch describes itself as `MF0;name:model/U1`, and an unmanaged one by its maker."""
    if match := re.match(r"MF\d+;([^:]+):", device.description):
        return match[1]
    return guid if not device.description or "Technologies" in device.description else device.description


def _find_nics(devices: dict[str, _Device], sketch: Sketch) -> dict[tuple[str, int], _Nic]:
    """The host and the NIC number for each port of each adapter."""
    adapters = {guid: device for guid, device in devices.items() if device.kind == "Ca"}
    aggregators = [guid for guid, each in adapters.items() if "aggregation node" in each.description.lower()]
    for guid in aggregators:
        del adapters[guid]
    if aggregators:
        sketch.notes.append(f"Left out {counted(len(aggregators), 'aggregation node')}: they are not hosts.")
    if routers := sum(device.kind == "Rt" for device in devices.values()):
        sketch.notes.append(f"Left out {counted(routers, 'router')}.")

    named = _named_adapters(adapters)
    if unnamed := [guid for guid in adapters if guid not in named]:
        descriptions = some(repr(" ".join(adapters[guid].description.split())) for guid in unnamed)
        sketch.notes.append(
            f"Made a host, named by its GUID, of each of {counted(len(unnamed), 'adapter')} with a default "
            f"or repeated description ({descriptions})."
        )
    nics = {(guid, number): _Nic(guid, number) for guid in unnamed for number in adapters[guid].ports}
    rails = _number_rails(adapters, named)
    _note_crossed_rails(adapters, rails, sketch)
    nics |= rails
    if stray := [
        nic.host
        for (guid, port), nic in nics.items()
        if devices[adapters[guid].ports[port].peer].kind != "Switch"
    ]:
        sketch.notes.append(
            f"Dropped {counted(len(stray), 'NIC')} with no switch at the far end ({some(stray)})."
        )
    return nics


def _named_adapters(adapters: dict[str, _Device]) -> dict[str, tuple[str, str]]:
    """The host and device names. Two adapters that claim the same pair show that the host name is shared."""
    claims = {
        guid: (match[1], match[2] or "")
        for guid, adapter in adapters.items()
        if (match := _HOST_AND_DEVICE.fullmatch(adapter.description))
        and match[1].lower().partition(".")[0] not in _DEFAULT_HOST_NAMES
    }
    shared = {host for (host, _), uses in Counter(claims.values()).items() if uses > 1}
    return {guid: claim for guid, claim in claims.items() if claim[0] not in shared}


def _number_rails(
    adapters: dict[str, _Device], named: dict[str, tuple[str, str]]
) -> dict[tuple[str, int], _Nic]:
    """Ranks each device among all of its family in the fabric, so a host that lacks one skips its number.

    So mlx5_0, mlx5_1, mlx5_4 are NICs 1, 2, 3, as are HCA-1, HCA-2, HCA-5 on other hosts.
    """
    stems: defaultdict[str, set[str]] = defaultdict(set)
    for host, device in named.values():
        stems[host].add(device.rstrip("0123456789"))
    families: defaultdict[frozenset[str], set[tuple[str, int]]] = defaultdict(set)
    for guid, (host, device) in named.items():
        families[frozenset(stems[host])] |= {(device, port) for port in adapters[guid].ports}
    ranks = {
        (family, member): rank
        for family, members in families.items()
        for rank, member in enumerate(sorted(members, key=lambda each: (natural_order(each[0]), each)), 1)
    }
    return {
        (guid, port): _Nic(host, ranks[frozenset(stems[host]), (device, port)])
        for guid, (host, device) in named.items()
        for port in adapters[guid].ports
    }


def _note_crossed_rails(
    adapters: dict[str, _Device], nics: dict[tuple[str, int], _Nic], sketch: Sketch
) -> None:
    by_leaf: defaultdict[str, list[_Nic]] = defaultdict(list)
    for (guid, port), nic in nics.items():
        by_leaf[adapters[guid].ports[port].peer].append(nic)
    crossed: list[str] = []
    for members in by_leaf.values():
        [(rail, count)] = Counter(nic.number for nic in members).most_common(1)
        if count >= 0.75 * len(members):
            crossed += [nic.host for nic in members if nic.number != rail]
    if crossed:
        sketch.notes.append(
            f"Found {counted(len(crossed), 'NIC')} on a leaf that otherwise serves another rail "
            f"({some(sorted(crossed))}). Kept as cabled."
        )
