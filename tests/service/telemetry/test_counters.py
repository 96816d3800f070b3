import asyncio

import pytest


@pytest.mark.parametrize("step_us", [500_000, -500_000])
def test_a_sample_across_a_step_of_the_clock_is_not_given_a_time_between(start_weft, step_us):
    weft = start_weft(counter_interval_s=0.005)
    leaf, after_us = weft.node("leaf1"), weft.clock() + step_us
    driver = weft.twin.drivers[leaf]

    async def time_of_the_next_sample(controller):
        times, stepped, counters = asyncio.Queue(), [], driver.counters

        async def step_while_reading():
            weft.clock.now_us, stepped[:] = after_us, [True]
            return await counters()

        driver.counters = step_while_reading
        controller.counters.listen(
            lambda switch, now_us, _: stepped and switch == leaf and times.put_nowait(now_us), lambda: [leaf]
        )
        return await times.get()

    assert weft.call(time_of_the_next_sample) == after_us
