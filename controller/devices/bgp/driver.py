"""The driver of a router that runs its own BGP.

It keeps the routes that the reconciler has given it, and the router keeps all else. When either changes, it
reads the router, works out the paths that it should hold, and sends the difference. A rule counts as
installed only while the router forwards by it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from controller.devices.bgp.announcements import find_announcements
from controller.devices.bgp.guards import Guards
from controller.devices.bgp.options import controller_options, router_options
from controller.devices.bgp.overrides import find_overrides, is_within
from controller.devices.bgp.routes import (
    BgpPath,
    Hops,
    PathAttributes,
    RoutingTable,
    covering,
    longest_match,
    split_alike,
)
from controller.devices.bgp.speaker import Speaker
from controller.devices.bgp.vtysh import Vtysh
from controller.devices.driver import DeviceError, SwitchListener
from controller.model import capabilities
from controller.model.addresses import Prefix
from controller.model.counters import NOTHING_COUNTED, CounterSample
from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import nic_prefixes
from controller.model.rules import BEST_EFFORT_LABEL, NextHop, RouteRule, Rule, SwitchState
from intents.errors import did_you_mean
from intents.model import Steering

# A router says nothing in BGP when a host's port goes down.
_PORT_POLL_S = 2.0
_LOOK_S = 0.05
# What has not arrived by then is sent again. A write fails once nothing has changed for the longer time.
_RESEND_S, _PATIENCE_S = 1.0, 4.0
_RECONNECT_S = 1.0
# Sessions take a moment to come up, which is no fault.
_STARTING_S = 10.0


class _Peering(NamedTuple):
    """What the drivers of one fabric share."""

    speaker: Speaker
    guards: Guards
    # The switches that have a choice to steer, or hosts to watch. The rest are never contacted.
    routers: frozenset[int]
    pinnable: frozenset[Prefix]


@lru_cache(maxsize=1)
def _peering(fabric: Fabric, _: object) -> _Peering:
    guards = Guards(fabric)
    options = {
        switch: router_options(fabric, switch)
        for switch in fabric.switches.tolist()
        if switch in fabric.endpoints
    }
    routers = frozenset(each for each in options if each in fabric.leaf_prefix or guards.has_choice(each))
    speaker = Speaker(
        {options[each].address: options[each].restart_s for each in routers}, controller_options()
    )
    pinnable = (prefix for nic in range(len(fabric.nic_cable)) for prefix in nic_prefixes(fabric, nic))
    return _Peering(speaker, guards, routers, frozenset(pinnable))


class BgpDriver:
    capabilities = capabilities.BGP

    def __init__(self, fabric: Fabric, switch: int) -> None:
        self._fabric, self._switch = fabric, switch
        self._options, self._controller = router_options(fabric, switch), controller_options()
        self._speaker, self._guards, routers, self._pinnable = _peering(fabric, self._controller)
        self._is_peer = switch in routers
        self._ports = {name: fabric.link_port.item(link) for link, name in self._options.interfaces.items()}
        self._remote = sorted(prefix for prefix, leaf in fabric.leaf_by_prefix.items() if leaf != switch)
        self._rules: dict[Prefix, RouteRule] = {}
        # What the router held when first read, which stays until a rule speaks for it.
        self._inherited: dict[Prefix, Hops] | None = None
        self._shell: Vtysh | None = None
        self._turn = asyncio.Lock()
        self._heard = asyncio.Event()
        self._down: set[int] = set()
        # By source, the session that has been sent all its paths.
        self._refreshed: dict[str, int] = {}
        self._sent: dict[BgpPath, tuple[PathAttributes | None, float]] = {}
        self._table = RoutingTable({}, {}, {})
        # By destination, why the router does not follow that rule.
        self._unmet: dict[Prefix, str] = {}
        self._is_settled, self._has_leftovers = True, False
        self._links_known = 0

    async def run(self, listener: SwitchListener) -> None:
        if not self._is_peer:
            listener.connected(self._switch)
            await asyncio.Event().wait()
        async with self._speaker.listening(self._options.address, self._heard.set):
            while True:
                try:
                    async with Vtysh.open(self._controller.remote_shell, self._options.address) as shell:
                        await self._peer(await shell.as_number())
                        self._shell = shell
                        await self._watch(listener)
                except DeviceError as error:
                    listener.disconnected(self._switch, str(error))
                finally:
                    self._shell = None
                await asyncio.sleep(_RECONNECT_S)

    async def read(self) -> SwitchState:
        await self._settle(())
        for destination in self._unmet:
            self._rules.pop(destination, None)
            self._heard.set()
        return {rule.key: rule for rule in self._rules.values()}

    def as_installed(self, rule: Rule) -> Rule | None:
        if not isinstance(rule, RouteRule) or rule.label != BEST_EFFORT_LABEL:
            return None
        if len(self._controller.sources) > 1:
            return rule
        return rule._replace(next_hops=tuple(NextHop(hop.port, 1) for hop in rule.next_hops))

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        routes = [rule for rule in map(self.as_installed, put) if isinstance(rule, RouteRule)]
        self._rules.update((rule.destination, rule) for rule in routes)
        for rule in delete:
            if isinstance(rule, RouteRule):
                self._rules.pop(rule.destination, None)
        destinations = [rule.destination for rule in routes]
        await self._settle(destinations)
        for destination in self._unmet.keys() & destinations:
            raise DeviceError(self._unmet[destination])
        if self._has_leftovers and (delete or self._fabric.steering is Steering.NONE):
            raise DeviceError("it has not dropped a route that was withdrawn")

    async def counters(self) -> CounterSample:
        """BGP counts nothing. Agents and the site's Prometheus add to this."""
        return NOTHING_COUNTED

    async def send_probe(self, port: int, payload: bytes) -> None:
        raise DeviceError("a router sends no probes")

    async def _peer(self, as_number: int) -> None:
        self._speaker.peer_with(self._options.address, as_number)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STARTING_S):
                while self._speaker.problem(self._options.address):
                    await self._heard.wait()
                    self._heard.clear()

    async def _watch(self, listener: SwitchListener) -> None:
        self._down = await self._find_down_ports()
        await self._step()
        listener.connected(self._switch)
        for port in self._down:
            listener.port_changed(self._switch, port, False)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PORT_POLL_S):
                    await self._heard.wait()
            heard = self._heard.is_set()
            self._heard.clear()
            self._check_session()
            before, self._down = self._down, await self._find_down_ports()
            for port in before ^ self._down:
                listener.port_changed(self._switch, port, port in before)
            sources = self._speaker.sources(self._options.address)
            # Nothing tells it when another controller's paths expire, or when there are better guards.
            expiring = any(path.source not in sources for path in self._table.paths)
            if heard or expiring or not self._is_settled or self._links_known != len(self._guards.addresses):
                await self._step()
            await asyncio.sleep(_LOOK_S)

    def _check_session(self) -> None:
        if problem := self._speaker.problem(self._options.address):
            raise DeviceError(problem)

    def _connected_shell(self) -> Vtysh:
        self._check_session()
        if self._shell is None:
            raise DeviceError("it is not connected")
        return self._shell

    async def _find_down_ports(self) -> set[int]:
        """Also learns the addresses of its links."""
        async with self._turn:
            found = await self._connected_shell().interfaces()
        for link, name in self._options.interfaces.items():
            if name not in found:
                raise DeviceError(
                    f"it has no interface {name!r}{did_you_mean(name, found)}; name its ports in the "
                    "topology as the router does, or set the endpoint's option `interface`"
                )
            if ends := found[name].ends:
                self._guards.addresses[link], self._guards.addresses[link ^ 1] = ends
        return {port for name, port in self._ports.items() if not found[name].up}

    async def _settle(self, awaited: Collection[Prefix]) -> None:
        """Until nothing is under way and these rules are followed, or the router has stopped changing."""
        seen, deadline = None, 0.0
        while self._is_peer:
            await self._step()
            if self._table != seen:
                seen, deadline = self._table, time.monotonic() + _PATIENCE_S
            if (self._is_settled and self._unmet.keys().isdisjoint(awaited)) or time.monotonic() > deadline:
                return
            await asyncio.sleep(_LOOK_S)

    async def _step(self) -> None:
        """Reads the router, notes which rules it follows, and sends what it lacks."""
        async with self._turn:
            lately = {*self._table.steered, *(path.prefix for path in self._table.paths)}
            table = self._table = await self._connected_shell().table(self._ports, lately)
        sources = self._speaker.sources(self._options.address)
        if self._inherited is None:
            self._inherit(table)
        rules = {prefix: dict(rule.next_hops) for prefix, rule in self._rules.items()}
        self._inherited = {
            prefix: hops
            for prefix, hops in (self._inherited or {}).items()
            if not any(covering(rules, prefix))
        }
        steers = self._fabric.steering is Steering.DESTINATION
        overrides = find_overrides(rules | self._inherited if steers else {}, self._remote, table)
        routes = overrides.routes
        beneath = {**table.site, **routes}
        # What another controller left cannot be withdrawn from here, so it is covered until it expires.
        for prefix in {path.prefix for path in table.paths if path.source not in sources} - routes.keys():
            if is_within(self._remote, prefix) and (hops := longest_match(beneath, prefix)):
                routes[prefix] = dict.fromkeys(hops, 1)
        self._links_known = len(self._guards.addresses)
        wanted = find_announcements(self._fabric, self._switch, self._guards, sources, routes, table)
        astray = {
            prefix for prefix, hops in routes.items() if not split_alike(table.steered.get(prefix, {}), hops)
        }
        self._unmet = {
            destination: wanted.obstacles.get(prefix) or self._why_astray(prefix)
            for destination, prefixes in overrides.of_rule.items()
            for prefix in astray.intersection(prefixes)
        } | overrides.obstacles
        self._send(wanted.paths, astray, sources)

    def _inherit(self, table: RoutingTable) -> None:
        self._inherited = {}
        for prefix, hops in table.steered.items():
            if not is_within(self._remote, prefix) or not set(hops) <= set(self._ports.values()):
                continue
            if prefix in self._pinnable:
                rule = RouteRule(BEST_EFFORT_LABEL, prefix, tuple(NextHop(port, 1) for port in sorted(hops)))
                self._rules[prefix] = rule
            else:
                self._inherited[prefix] = dict.fromkeys(hops, 1)

    def _why_astray(self, prefix: Prefix) -> str:
        if any(path.prefix == prefix for path in self._table.paths):
            return f"it has accepted the route to {prefix}, but does not forward by it"
        return f"it has not accepted the route to {prefix}; check its sessions and its filters"

    def _send(
        self, wanted: dict[BgpPath, PathAttributes], astray: set[Prefix], sources: Sequence[str]
    ) -> None:
        router, held, now = self._options.address, self._table.paths, time.monotonic()
        sessions = {source: self._speaker.session(router, source) for source in sources}
        fresh = {source for source, session in sessions.items() if session != self._refreshed.get(source)}
        changes: dict[BgpPath, PathAttributes | None] = {
            path: attributes
            for path, attributes in wanted.items()
            if path.source in fresh
            or path.prefix in astray
            or held.get(path) != (attributes.preference, False)
        }
        # New paths go first, so that traffic moves straight from one to the other.
        leftovers = [path for path in held if path.source in sources and path not in wanted]
        changes.update(dict.fromkeys(leftovers))
        self._sent = {path: sent for path, sent in self._sent.items() if path in changes}
        for path, change in changes.items():
            before, sent_at = self._sent.get(path, (None, -_RESEND_S))
            if before != change or now - sent_at >= _RESEND_S or path.source in fresh:
                self._sent[path] = change, now
                if change:
                    self._speaker.announce(router, path, change)
                else:
                    self._speaker.withdraw(router, path)
        for source in fresh:
            self._speaker.end_restart(router, source)
        lingering = self._table.steered.keys() - {path.prefix for path in held}
        self._refreshed, self._has_leftovers = sessions, bool(leftovers or lingering)
        self._is_settled = not (changes or lingering)
