"""A planner to put demands to, at time zero. Every booking is audited."""

from controller.model.grant import Grant, Refusal
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from intents.model import Intent
from tests.support import audit
from tests.support.fabrics import HOUR_US, build


def two_leaves(spines, host_gbps=400):
    """h1 to h8 on leaf1 and h9 to h16 on leaf2, with 400 Gbps to each spine."""
    links = [(f"h{n}", f"leaf{1 + (n > 8)}", host_gbps) for n in range(1, 17)]
    return build(links + [(f"leaf{n}", f"spine{k + 1}", 400) for n in (1, 2) for k in range(spines)])


class Desk:
    def __init__(self, fabric):
        self.fabric, self.planner = fabric, Planner(fabric)
        self.requests, self.held = {}, {}

    def request(self, *demands, number=None, **fields):
        intent = Intent(demands=demands, **{"duration_us": HOUR_US, **fields})
        return make_request(number or max(self.requests, default=0) + 1, intent, 0)

    def decide(self, *demands, **fields):
        return self.planner.decide(self.request(*demands, **fields), 0)

    def refusal(self, *demands, **fields):
        outcome = self.decide(*demands, **fields)
        assert isinstance(outcome, Refusal)
        return outcome

    def book(self, *demands, **fields):
        request = self.request(*demands, **fields)
        grant = self.planner.decide(request, 0)
        assert isinstance(grant, Grant), grant
        self.enter(request, grant)
        self.check()
        return grant

    def enter(self, request, grant):
        loads = audit.needs(self.fabric, grant, request.intent.max_latency_ns)
        self.planner.book(request, grant)
        self.requests[request.number], self.held[request.number] = request, (grant, loads)

    def cancel(self, number):
        self.planner.release(number)
        del self.held[number]

    def check(self):
        audit.assert_never_oversold(self.fabric, list(self.held.values()))
