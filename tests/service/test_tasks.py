import asyncio
from contextlib import suppress

from controller.service.tasks import TaskFamily


async def test_a_task_that_loses_its_cancellation_is_stopped_and_no_other_is():
    started, outsider = asyncio.Event(), asyncio.create_task(asyncio.Event().wait())

    async def driver():
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    async def controller():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(driver())

    family = TaskFamily(controller())
    await started.wait()
    await asyncio.wait_for(family.stop(), 30)
    assert (family.root.cancelled(), outsider.done()) == (True, False)
    outsider.cancel()
