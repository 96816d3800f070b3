import pytest

from intents import State
from tests.support.controller import intent
from tests.support.healing import rest

MINUTE_US = 60 * 10**6


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_steps_back_frees_no_running_jobs_room(weft, restarts):
    first = weft.book("400 Gbps from gpu01 to gpu09 for 1h")
    rules = weft.rules()
    weft.clock.step(-10 * MINUTE_US)
    if restarts:
        weft.restart()
    refusal = weft.client.create(intent("400 Gbps from gpu01 to gpu10 for 5m", "rival"))
    assert (refusal.blockers, refusal.earliest_start_us) == (("job",), first.end_us)
    after = weft.client.get("job")
    assert (after.state, after.end_us, after.grant_version) == (State.ACTIVE, first.end_us, 1)
    assert weft.rules() == rules


def test_a_booking_that_had_given_way_to_the_next_does_not_come_back(weft):
    weft.book("400 Gbps from gpu01 to gpu09 for 1m", "early")
    weft.book("400 Gbps from gpu01 to gpu10 for 1h", "next", start_us=weft.clock() + MINUTE_US)

    async def start_only_the_next_and_step_back(controller):
        def work(tx):
            tx.refresh(2)
            weft.clock.step(-10 * MINUTE_US)

        weft.clock.advance(MINUTE_US)
        await controller.transact(work)

    weft.call(start_only_the_next_and_step_back)
    rest(weft)
    assert [each.state for each in weft.client.bookings()] == [State.EXPIRED, State.ACTIVE]
