"""Fabrics with optical switches."""

from controller.devices.twin import OfferedFlow
from intents import State
from tests.support.controller import eventually, intent

GBPS = 10**9


def hybrid(leaves=3, hosts=4, fibres=3, optical=1, uplinks=1, **ocs):
    """Groups A, B, C... each have a leaf with uplinks to one spine and fibres to each OCS, all 400 Gbps."""
    letters = "ABCDEFGH"[:leaves]
    groups = {letter: f"{letter.lower()}[1-{hosts}]" for letter in letters}
    every = f"leaf[1-{leaves}]"
    links = [{"a": each, "b": f"leaf{n}"} for n, each in enumerate(groups.values(), 1)]
    links.append({"a": every, "b": f"ocs[1-{optical}]", "count": fibres})
    if uplinks:
        links.append({"a": every, "b": "spine", "count": uplinks})
    return {
        "hosts": {each: {} for each in groups.values()},
        "switches": {every: {}} | ({"spine": {}} if uplinks else {}),
        "ocs": {f"ocs[1-{optical}]": {"switching_time": "200ms", "link_up_time": "2s"} | ocs},
        "links": [link | {"speed": "400Gbps"} for link in links],
        "groups": groups,
    }


def mesh(pods=4, **options):
    """The same, with no spine: the leaves meet only through circuits."""
    return hybrid(pods, uplinks=0, **options)


class Optical:
    """A controller on the twin, whose clock this moves on while it waits."""

    def __init__(self, weft):
        self.weft, self.fabric = weft, weft.fabric

    def ocs(self, name="ocs1"):
        return self.weft.twin.optical[self.weft.node(name)]

    def cross_connects(self, name="ocs1"):
        return self.weft.call(lambda _: dict(self.ocs(name).mirrors.cross_connects))

    def tamper(self, name="ocs1", **attributes):
        """Sets attributes of the optical switch's mirrors, such as `dark_ports`."""

        def change(_):
            vars(self.ocs(name).mirrors).update(attributes)
            self.ocs(name).mirrors.settle()

        self.weft.call(change)

    def until(self, probe, what="the condition", step_us=200_000):
        def advanced():
            if not (value := probe()):
                self.weft.clock.advance(step_us)
            return value

        return eventually(advanced, what)

    def create(self, text="800 Gbps between A and B for 2h", name="job", **fields):
        decision = self.weft.client.create(intent(text, name, **fields))
        assert decision.admitted, decision.message
        return decision

    def reach(self, state, name="job", **options):
        def reached():
            return (booking := self.weft.client.get(name)).state is state and booking

        return self.until(reached, f"{name} to be {state}", **options)

    def run(self, text="800 Gbps between A and B for 2h", name="job", **fields):
        self.create(text, name, **fields)
        return self.reach(State.ACTIVE, name)

    def states(self):
        return [each.state for each in self.weft.client.optical.get().circuits]

    def flows(self, pairs):
        def nic(host):
            return int(self.fabric.nics_of(self.weft.node(host))[0])

        return [OfferedFlow(nic(a), nic(b), rate_bps=gbps * GBPS) for a, b, gbps in pairs]

    def carried_gbps(self, *pairs):
        """Of flows given as (source, destination, Gbps), by the rules and the light that are there now."""
        outcome = self.weft.call(lambda _: self.weft.twin.carry(self.flows(pairs)))
        return round(outcome.delivered_bps.sum() / GBPS)

    def watch(self, *pairs):
        """A list of what these flows deliver after every later change to any rule or circuit."""
        twin, flows, seen = self.weft.twin, self.flows(pairs), []

        def note():
            seen.append(round(twin.carry(flows).delivered_bps.sum() / GBPS))

        def noting(call):
            async def noted(*args, **kwargs):
                await call(*args, **kwargs)
                note()

            return noted

        for driver in twin.drivers.values():
            driver.write, driver.load = noting(driver.write), None
        for ocs in twin.optical.values():
            ocs.connect, ocs.disconnect = noting(ocs.connect), noting(ocs.disconnect)
        return seen
