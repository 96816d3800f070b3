"""Kills controllers under racing clients, and checks the record against what the clients were told.

Between kills, planner processes are killed too, and the controllers' clocks step forward and back.

The fabric is examples/leaf-spine.yaml. Client k books between host k of each rack, so all compete for the
1.6 Tbps between the racks, and the check for overselling is a sum that owes nothing to the planner.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from intents import State
from tests.support.controller import eventually, intent
from tests.support.planners import children_of, kill
from tests.support.processes import client_of, leader_of

CLIENTS = 8
BETWEEN_RACKS_BPS = 1600 * 10**9


class Racer:
    """Its intents have no name, so only the client's request ids keep a retry from booking twice.

    It is a tenant of its own, so that its plans are made at the same time as the others'.
    """

    def __init__(self, client, host, seed):
        # By intent id, the rate of each version that was acknowledged.
        self.rates = {}
        self.cancelled = set()
        self.counts = Counter()
        self._client, self._host, self._luck = client, host, random.Random(f"{seed} {host}")
        self._held, self._tenant = None, f"tenant{host}"

    def race(self, stop, kills):
        while not stop.is_set():
            kills_before = len(kills)
            self.counts[self._step()] += 1
            self.counts["calls in flight at a kill"] += len(kills) != kills_before

    def _step(self):
        gbps = self._luck.randrange(200, 401)
        if self._held and self._luck.random() < 0.5:
            self.cancelled.add(self._client.cancel(self._held).id)
            self._held = None
            return "cancelled"
        if self._held:
            outcome, decision = (
                "amended",
                self._client.amend(self._held, bandwidth_bps=gbps * 10**9, tenant=self._tenant),
            )
        else:
            text = f"{gbps} Gbps between gpu{self._host:02} and gpu{self._host + 8:02} for 24h"
            outcome, decision = "admitted", self._client.create(intent(text, name=""), tenant=self._tenant)
        if not decision.admitted:
            return "refused"
        self._held = decision.booking.id
        self.rates.setdefault(self._held, []).append(gbps * 10**9)
        return outcome


def kill_under_load(served, kills, seed, progress=lambda done: None):
    """Kills the leader among `served` that many times, and returns counts of what happened."""
    luck, stop, killed = random.Random(seed), threading.Event(), []
    faults = Counter()
    with client_of(*served, retry_s=120, timeout_s=120) as client, ThreadPoolExecutor(CLIENTS) as pool:
        beginning = client.page().resume_token
        racers = [Racer(client, host, seed) for host in range(1, CLIENTS + 1)]
        races = [pool.submit(racer.race, stop, killed) for racer in racers]

        def await_answers():
            before = _calls(racers)

            def answered():
                for each in served:
                    assert each.running, f"a controller stopped by itself: {each.log()[-3000:]}"
                return any(race.done() for race in races) or _calls(racers) > before + 2 * CLIENTS

            eventually(answered, "answers", timeout_s=120)

        try:
            while len(killed) < kills and not any(race.done() for race in races):
                await_answers()
                leader = leader_of(*served)
                disturb(leader, served, luck, faults)
                await_answers()
                time.sleep(luck.uniform(0, 0.15))
                leader.kill()
                killed.append(leader)
                leader.launch()
                if luck.random() < 0.2 and len(killed) < kills:
                    # Once more, while it starts and recovers.
                    time.sleep(luck.uniform(0, 0.2))
                    leader.kill()
                    killed.append(leader)
                    leader.launch()
                progress(len(killed))
            await_answers()
        except AssertionError as error:
            for each in served:
                error.add_note(f"After {len(killed)} kills, {each.address} had logged:\n{each.log()[-3000:]}")
            raise
        finally:
            stop.set()
        for race in races:
            race.result()
        check_record(client, racers, beginning)
    return sum((racer.counts for racer in racers), faults + Counter(kills=len(killed)))


def disturb(leader, served, luck, faults):
    for nursery in children_of(leader.pid):
        for pid in children_of(nursery) + [nursery] * (luck.random() < 0.1):
            kill(pid)
            faults["planners killed"] += 1
    for each in served:
        each.clock_offset_ns.value = luck.randint(-600, 600) * 10**9
        faults["clock steps"] += 1


def _calls(racers):
    return sum(sum(list(racer.counts.values())) for racer in racers)


def check_record(client, racers, beginning):
    rates = {id: each for racer in racers for id, each in racer.rates.items()}
    cancelled = set().union(*(racer.cancelled for racer in racers))
    for id in rates.keys() - cancelled:
        client.wait(id)
    stored = {booking.id: booking for booking in client.bookings()}
    assert not rates.keys() - stored.keys(), "an acknowledged intent was lost"
    assert not stored.keys() - rates.keys(), "an intent was booked that no client was told of"
    for id, booking in stored.items():
        assert booking.state is (State.CANCELLED if id in cancelled else State.ACTIVE)
        assert booking.held_bps == (rates[id][-1],)

    changes = sum(map(len, rates.values())) + len(cancelled)
    events = client.watch(resume_token=beginning, timeout_s=120)
    granting = ("CREATED", "AMENDED")
    versions, held = {id: iter(each) for id, each in rates.items()}, {}
    for event in islice((e for e in events if e.kind in granting or e.state is State.CANCELLED), changes):
        held[event.id] = next(versions[event.id], None) if event.kind in granting else 0
        assert held[event.id] is not None, "a change was made twice"
        assert sum(held.values()) <= BETWEEN_RACKS_BPS, f"oversold at event {event.sequence}"
        if not held[event.id]:
            del held[event.id]
    assert held.keys() == rates.keys() - cancelled
