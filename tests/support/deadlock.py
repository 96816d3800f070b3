"""Looks for buffers that could wait for each other in a circle, in the rules that switches hold.

It shares no code with the planner or the compiler, and knows nothing of tiers, heights or grants. A link's
buffer depends on each link by which a packet of the same class could go on: by any next hop, or any backup,
whether or not a cable is down. Booked packets count as booked all the way.
"""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from controller.model.rules import ClassifierRule, PinRule, PortRule, RouteRule, SenderRule


def _holds(prefix, address):
    return (address ^ prefix.address) >> (32 - prefix.length) == 0


class Dependencies:
    """Links are (switch, port). It remembers what leaves once sent, as those packets may be under way."""

    def __init__(self, fabric):
        self._names, self._far, self._fibres = fabric.names, {}, {}
        columns = fabric.end_a, fabric.port_a, fabric.end_b, fabric.port_b
        for cable, (a, port_a, b, port_b) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
            if fabric.cable_present[cable]:
                self._far[a, port_a], self._far[b, port_b] = b, a
                self._fibres[cable] = a, port_a
        self._leaf_of = dict(zip(fabric.nic_address.tolist(), fabric.nic_leaf.tolist(), strict=True))
        self._routes, self._hops, self._noted = {}, {}, set()
        self._edition, self._cleared = 0, {}
        # Addresses of one leaf that no route has told apart go the same ways, so one stands for them all.
        self._prefixes, self._kind = set(), dict(self._leaf_of)
        # By class: the first leaf, the label and the address.
        self._sent = {"booked": set(), "unbooked": set()}

    def read(self, switch, rules):
        routes, senders, classifiers = defaultdict(list), {}, []
        has_hosts = False
        for rule in rules:
            if isinstance(rule, RouteRule):
                routes[rule.label].append(rule)
                self._tell_apart(rule.destination)
            elif isinstance(rule, SenderRule):
                senders[rule.tag, rule.port] = rule.label
            elif isinstance(rule, ClassifierRule):
                classifiers.append(rule)
            elif isinstance(rule, PinRule):
                self._send(switch, rule.label, rule.destination)
            elif isinstance(rule, PortRule) and rule.host_address is not None:
                has_hosts = True
        self._sent["unbooked"].update((switch, 0, address) for address in self._leaf_of if has_hosts)
        for rule in classifiers:
            for label in {senders.get((rule.tag, port)) for port in rule.ports} - {None}:
                self._send(switch, label, rule.destination)
        before, self._routes[switch] = self._routes.get(switch, {}), routes
        changed = {label for label in {*before, *routes} if before.get(label) != routes.get(label)}
        known = self._hops.get(switch, {})
        self._hops[switch] = {key: hops for key, hops in known.items() if key[0] not in changed}
        # A rule that no packet has asked for cannot have changed the graph.
        self._edition += len(self._hops[switch]) != len(known)

    def _tell_apart(self, prefix):
        if prefix not in self._prefixes:
            self._prefixes.add(prefix)
            kinds = {}
            for address, kind in self._kind.items():
                self._kind[address] = kinds.setdefault((kind, _holds(prefix, address)), len(kinds))

    def _send(self, switch, label, prefix):
        if (switch, label, prefix) not in self._noted:
            self._noted.add((switch, label, prefix))
            self._sent["booked"].update((switch, label, a) for a in self._leaf_of if _holds(prefix, a))

    def _next(self, switch, label, address):
        """Each port, with the label that the packet has there."""
        known = self._hops.setdefault(switch, {})
        if (label, address) not in known:
            rules = self._routes.get(switch, {}).get(label, ()) if self._leaf_of[address] != switch else ()
            fitting = [rule for rule in rules if _holds(rule.destination, address)]
            rule = max(fitting, key=lambda each: each.destination.length, default=None)
            ways = [rule, *rule.backups] if rule else []
            known[label, address] = [(hop.port, way.label) for way in ways for hop in way.next_hops]
        return known[label, address]

    def graph(self, traffic_class, circuits=()):
        """By link, the links that it waits for."""
        far = dict(self._far)
        for one, other in circuits:
            far[self._fibres[one]], far[self._fibres[other]] = self._fibres[other][0], self._fibres[one][0]
        stands_for = {kind: address for address, kind in self._kind.items()}
        seen = {(leaf, label, stands_for[self._kind[to]]) for leaf, label, to in self._sent[traffic_class]}
        waits = defaultdict(set)
        todo = list(seen)
        while todo:
            switch, label, address = todo.pop()
            for port, onward in self._next(switch, label, address):
                if (place := (far.get((switch, port)), onward, address))[0] is not None:
                    waits[switch, port].update((place[0], each) for each, _ in self._next(*place))
                    if place not in seen:
                        seen.add(place)
                        todo.append(place)
        return waits

    def cycle(self, circuits=(), classes=("booked", "unbooked")):
        """As a class and its ports in order, or None."""
        for traffic_class in classes:
            state = self._edition, len(self._sent[traffic_class]), set(circuits)
            if self._cleared.get(traffic_class) == state:
                continue
            try:
                TopologicalSorter(self.graph(traffic_class, circuits)).prepare()
            except CycleError as error:
                links = error.args[1][:0:-1]
                return traffic_class, [f"{self._names[switch]}:{port}" for switch, port in links]
            self._cleared[traffic_class] = state
        return None


def cycle_in(fabric, rules_of, circuits=()):
    dependencies = Dependencies(fabric)
    for switch in fabric.switches.tolist():
        dependencies.read(switch, rules_of(switch).values())
    return dependencies.cycle(circuits)


class CycleWatch:
    """Looks again whenever a switch of the twin takes or loses a rule that bears on where packets go,
    and whenever an optical switch joins two fibres.
    """

    def __init__(self, twin):
        self.cycles, self.looks = [], 0
        self._twin, self._dependencies, self._editions = twin, Dependencies(twin.fabric), {}
        for driver in twin.drivers.values():

            async def write(put=(), delete=(), apply=driver.write):
                for change, rules in (("put", put), ("delete", delete)):
                    for rule in rules:
                        await apply(**{change: [rule]})
                        if isinstance(rule, RouteRule | SenderRule | ClassifierRule | PinRule):
                            self.look(isinstance(rule, RouteRule) and rule.label == 0)

            driver.write, driver.load = write, None
        for ocs in twin.optical.values():

            async def connect(*args, apply=ocs.connect, **options):
                await apply(*args, **options)
                self.look(at_unbooked=True)

            ocs.connect = connect

    def look(self, at_unbooked):
        for switch, driver in self._twin.drivers.items():
            if self._editions.get(switch) != (edition := (driver.edition, len(driver.rules))):
                self._editions[switch] = edition
                self._dependencies.read(switch, driver.rules.values())
        self.looks += 1
        classes = ["booked"] + ["unbooked"] * at_unbooked
        if cycle := self._dependencies.cycle(self._twin.circuits(), classes):
            self.cycles.append(cycle)
