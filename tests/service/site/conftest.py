import asyncio
from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.support.controller import fabric_of
from tests.support.prometheus import StandInPrometheus

SITE = """
hosts: h[1-4]
switches: leaf[1-2],spine[1-2]
links:
  - {a: 'h[1-2]', b: leaf1, speed: 100G}
  - {a: 'h[3-4]', b: leaf2, speed: 100G}
  - {a: 'leaf[1-2]', b: 'spine[1-2]', speed: 100G}
"""


class Watching:
    """A controller in shadow, and the Prometheus that it reads."""

    def __init__(self, weft, prometheus):
        self.weft, self.client, self.prometheus = weft, weft.client, prometheus
        self.poll()

    def poll(self):
        self.weft.call(lambda controller: controller.switches.site.poll())

    def scrape(self, times=1):
        """Each time, 15 s pass and are read, and then the next scrape is."""

        async def one_round(controller):
            closes, done = count(1), asyncio.Event()

            def closed(_):
                # Between two sweeps, so that one period has it all. The first may have begun before the poll.
                if (number := next(closes)) == 2:
                    self.weft.clock.advance("15s")
                elif number == 3:
                    done.set()

            controller.telemetry.closed.listen(closed)
            await done.wait()
            self.prometheus.scrape()
            await controller.switches.site.poll()

        for _ in range(times):
            self.weft.call(one_round)

    def unknown(self):
        return " ".join(self.client.fabric.status().blind_spots)

    def loads(self):
        return {each.link.split()[0]: each.bps for each in self.client.telemetry.load().links}


@pytest.fixture
def watch(start_weft, tmp_path):
    """Further keywords are the keys of the `prometheus` section."""
    with ExitStack() as stack:

        def start(tls=None, **keys):
            prometheus = stack.enter_context(closing(StandInPrometheus(fabric_of(SITE), tls)))
            options = prometheus.options(tmp_path, **keys)
            weft = start_weft(SITE, shadow=True, prometheus=options, counter_interval_s=0.01)
            return Watching(weft, prometheus)

        yield start


@pytest.fixture
def site(watch):
    return watch()
