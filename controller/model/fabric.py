"""The fabric: hosts, switches, optical switches and the cables between them, as arrays.

Everything is named by its index, and grants store those indices, so they are never renumbered or reused:
recabling appends, and marks what is gone as absent.

Cable `c` is two directed links. Link `2c` runs from end a to end b and link `2c + 1` runs back, so `link ^ 1`
is the reverse of `link`. A host is always end a, and an optical switch always end b.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from controller.model.addresses import FurtherAddress, Prefix
from controller.model.arrays import Bools, Ints
from intents.model import Steering
from intents.syntax.hostlist import MAX_NAME_LENGTH


class Kind(IntEnum):
    HOST = 0
    SWITCH = 1
    OCS = 2


@dataclass(frozen=True, slots=True)
class Endpoint:
    """How to reach a device. `options` belong to the driver."""

    driver: str
    address: str
    options: Mapping[str, str] = field(default_factory=dict)


OPENSM = "opensm"


class TableSpace(NamedTuple):
    """Room in a switch, or an amount of it. Sender and receiver rules each take one meter."""

    classifiers: int = 4096
    routes: int = 8192
    groups: int = 4096
    meters: int = 4096


_USUAL = TableSpace()
# Where every destination has an entry anyway, a booking takes no room.
_AMPLE = TableSpace(*[1 << 30] * len(TableSpace._fields))
MAX_GROUP_WEIGHT = 256
MAX_TENANT_LENGTH = 253
MIN_MTU, STANDARD_MTU, MAX_MTU = 1280, 1500, 9216
ETHERNET_HEADER_BYTES = 14
STANDARD_FRAME_BYTES = STANDARD_MTU + ETHERNET_HEADER_BYTES


class OcsTiming(NamedTuple):
    switching_us: int
    link_up_us: int


class Tenancy(NamedTuple):
    """The hosts that a tenant owns, sorted. If they are fenced, only they and shared hosts reach them."""

    hosts: tuple[int, ...]
    fenced: bool = False


def name_index(
    names: Sequence[str], kind: Ints, present: Bools, aliases: Mapping[str, int]
) -> dict[str, int]:
    """Each present node by its name and its aliases, and each host by its short name if that is unique."""
    named = {names[node]: node for node in np.flatnonzero(present).tolist()}
    named |= {alias: node for alias, node in aliases.items() if present[node] and alias not in named}
    short: dict[str, int] = {}
    for name, node in named.items():
        stem, dot, _ = name.partition(".")
        if dot and stem and not stem.isdigit() and stem not in named and kind[node] == Kind.HOST:
            short[stem] = node if short.get(stem, node) == node else -1
    return named | {stem: node for stem, node in short.items() if node >= 0}


@dataclass(frozen=True, eq=False, kw_only=True)
class Fabric:
    # By node.
    names: tuple[str, ...]
    kind: Ints
    node_present: Bools
    # Hosts are tier 0, leaves 1 and optical switches -1. On a direct topology every switch is tier 1.
    tier: Ints
    # -1 for a node above the pods.
    pod: Ints
    node_latency_ns: Ints

    # By cable. Ports count from 1; a host's port k is its NIC k.
    end_a: Ints
    end_b: Ints
    port_a: Ints
    port_b: Ints
    cable_present: Bools
    speed_bps: Ints
    # The speed less the reserve for best effort.
    bookable_bps: Ints
    cable_latency_ns: Ints

    # By NIC.
    nic_cable: Ints
    # An absent NIC keeps its address until another wants it, and then has 0.
    nic_address: Ints
    nic_mac: Ints
    # For the NICs that have them: the length of the subnet, and further addresses in order.
    subnet_length: Mapping[int, int] = field(default_factory=dict)
    further_addresses: Mapping[int, tuple[FurtherAddress, ...]] = field(default_factory=dict)

    # Keyed by node, for the nodes that have one.
    # The subnet of each leaf's NICs, which other leaves may share. Routes go by `prefixes_of`.
    leaf_prefix: Mapping[int, Prefix]
    # For the leaves that are routed anything but just their subnet.
    routed_prefixes: Mapping[int, tuple[Prefix, ...]] = field(default_factory=dict)
    labels: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    endpoints: Mapping[int, Endpoint] = field(default_factory=dict)
    space_overrides: Mapping[int, TableSpace] = field(default_factory=dict)
    ocs_timing: Mapping[int, OcsTiming] = field(default_factory=dict)

    # On InfiniBand: by node, and by NIC.
    switch_guids: Mapping[int, int] = field(default_factory=dict)
    port_guids: Mapping[int, int] = field(default_factory=dict)

    # The site's name for the port by which a link leaves, where that is not just its number.
    port_names: Mapping[int, str] = field(default_factory=dict)
    # Further names of nodes.
    aliases: Mapping[str, int] = field(default_factory=dict)

    pod_prefix: Mapping[int, Prefix] = field(default_factory=dict)
    # Group name to host list or label selector.
    groups: Mapping[str, str] = field(default_factory=dict)
    # By tenant. No host has two owners, or is both owned and shared.
    tenants: Mapping[str, Tenancy] = field(default_factory=dict)
    shared_hosts: tuple[int, ...] = ()
    # The hosts that are meant to run `weft-agent`, sorted.
    agent_hosts: tuple[int, ...] = ()
    # True where any loop-free path is allowed; otherwise paths go up the tiers and then down.
    direct: bool = False
    # Whether the booked class uses PFC, so that routes must be free of deadlock.
    lossless: bool = False
    # By node, where the fabric is both direct and lossless: paths go up these and then down.
    height: tuple[int, ...] = ()
    steering: Steering = Steering.LABEL
    # A lab's devices run this many times slower than the speeds here. Only drivers apply it.
    scale: float = 1.0
    # The longest IPv4 packet that a host sends.
    mtu: int = STANDARD_MTU

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, which is larger than the rest and quick to work out again."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def frame_bytes(self) -> int:
        """The length of a full frame."""
        return self.mtu + ETHERNET_HEADER_BYTES

    @cached_property
    def node_by_name(self) -> Mapping[str, int]:
        return name_index(self.names, self.kind, self.node_present, self.aliases)

    @cached_property
    def subnet_manager(self) -> Endpoint | None:
        """On InfiniBand, the endpoint that every switch shares."""
        return next((each for each in self.endpoints.values() if each.driver == OPENSM), None)

    @property
    def writes_tables(self) -> bool:
        """Whether the site lets Weft write the subnet's forwarding tables."""
        return self.subnet_manager is not None and self.subnet_manager.options.get("routing") == "true"

    def names_of(self, node: int) -> tuple[str, ...]:
        """Every name that a node answers to, its own first."""
        return self.names[node], *self._other_names.get(node, ())

    @cached_property
    def _other_names(self) -> Mapping[int, list[str]]:
        others: dict[int, list[str]] = {}
        for name, node in self.node_by_name.items():
            if name != self.names[node]:
                others.setdefault(node, []).append(name)
        return others

    @cached_property
    def hosts(self) -> Ints:
        return self._nodes_of(Kind.HOST)

    @cached_property
    def switches(self) -> Ints:
        return self._nodes_of(Kind.SWITCH)

    @cached_property
    def optical_switches(self) -> Ints:
        return self._nodes_of(Kind.OCS)

    @cached_property
    def link_source(self) -> Ints:
        return np.column_stack((self.end_a, self.end_b)).ravel()

    @cached_property
    def link_target(self) -> Ints:
        return np.column_stack((self.end_b, self.end_a)).ravel()

    @cached_property
    def link_port(self) -> Ints:
        """The port by which each link leaves its source."""
        return np.column_stack((self.port_a, self.port_b)).ravel()

    @cached_property
    def nic_host(self) -> Ints:
        return self.end_a[self.nic_cable]

    @cached_property
    def nic_leaf(self) -> Ints:
        return self.end_b[self.nic_cable]

    @cached_property
    def nic_leaf_port(self) -> Ints:
        return self.port_b[self.nic_cable]

    def links_from(self, node: int) -> Ints:
        """The links that leave a node, in port order."""
        links, starts = self.links_by_source
        return links[starts[node] : starts[node + 1]]

    def nics_of(self, host: int) -> Ints:
        """A host's NICs, in port order."""
        nics: Ints = self._cable_nic[self.links_from(host) >> 1]
        return nics

    def prefixes_of(self, node: int) -> tuple[Prefix, ...]:
        """What is routed to a leaf. It holds all its NICs' addresses, and overlaps no other leaf's."""
        if node in self.routed_prefixes:
            return self.routed_prefixes[node]
        return (self.leaf_prefix[node],) if node in self.leaf_prefix else ()

    @cached_property
    def leaf_by_prefix(self) -> Mapping[Prefix, int]:
        """For the leaves that are present."""
        leaves = (leaf for leaf in self.leaf_prefix if self.node_present[leaf])
        return {prefix: leaf for leaf in leaves for prefix in self.prefixes_of(leaf)}

    @property
    def single_path(self) -> bool:
        """Whether each switch has one port for each destination, and splits nothing."""
        return self.subnet_manager is not None

    @property
    def route_steering(self) -> Steering:
        """How Weft chooses paths. It can be NONE where Weft still writes partitions and classes."""
        # Without tiers, only the subnet manager's own engine knows how to keep clear of credit loops.
        is_fixed = self.single_path and (self.direct or not self.writes_tables)
        return Steering.NONE if is_fixed else self.steering

    def space(self, switch: int) -> TableSpace:
        return self.space_overrides.get(switch, _AMPLE if self.single_path else _USUAL)

    def port_name(self, link: int) -> str:
        """The port by which a link leaves, as the site calls it."""
        return self.port_names.get(link) or str(self.link_port[link])

    def describe_port(self, link: int) -> str:
        return f"{self.names[self.link_source[link]]}:{self.port_name(link)}"

    def describe_link(self, link: int) -> str:
        return f"{self.describe_port(link)} -> {self.describe_port(link ^ 1)}"

    def describe_cable(self, cable: int) -> str:
        return f"{self.describe_port(2 * cable)} -- {self.describe_port(2 * cable + 1)}"

    def link_at(self, node: int, port: str) -> int | None:
        """The link that leaves a node by the port of this name or, failing that, of this number."""
        links: list[int] = self.links_from(node).tolist()
        for link in links:
            if self.port_name(link) == port:
                return link
        for link in links:
            # Where the site's own name is a number, such as 0, another number would be a different port.
            if str(self.link_port[link]) == port.lstrip("0") and not self.port_names.get(link, "").isdigit():
                return link
        return None

    def name_of_port(self, node: int, number: int) -> str:
        """As `port_name`, for a number that a switch or a rule gives. It need have no cable."""
        return self._named_ports.get((node, number)) or str(number)

    def split_port(self, text: str) -> tuple[int, str] | None:
        """The node and the port in `NODE:PORT`. Either may have colons of its own, as `et-0/0/1:2` does."""
        for place in reversed(range(min(len(text), MAX_NAME_LENGTH + 1))):
            if text[place] == ":" and (node := self.node_by_name.get(text[:place])) is not None:
                return node, text[place + 1 :]
        return None

    def _nodes_of(self, kind: Kind) -> Ints:
        return np.flatnonzero((self.kind == kind) & self.node_present)

    @cached_property
    def links_by_source(self) -> tuple[Ints, Ints]:
        """The links that are present, by source and then by port, and where each node's start."""
        links = np.flatnonzero(np.repeat(self.cable_present, 2))
        links = links[np.lexsort((self.link_port[links], self.link_source[links]))]
        return links, np.searchsorted(self.link_source[links], np.arange(len(self.names) + 1))

    @cached_property
    def _named_ports(self) -> Mapping[tuple[int, int], str]:
        return {
            (self.link_source.item(link), self.link_port.item(link)): name
            for link, name in self.port_names.items()
            if self.cable_present[link >> 1]
        }

    @cached_property
    def _cable_nic(self) -> Ints:
        nics = np.full(len(self.end_a), -1, dtype=np.int64)
        nics[self.nic_cable] = np.arange(len(self.nic_cable))
        return nics
