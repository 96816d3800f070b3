import ast
import asyncio
from contextlib import suppress
from pathlib import Path

import controller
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


def test_no_handler_of_an_exception_group_raises():
    """Before 3.11.4, as on Debian 12, what it raised would come out wrapped in a group."""
    raising = [
        f"{path}:{node.lineno}"
        for path in Path(controller.__file__).parent.rglob("*.py")
        for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(statement, ast.TryStar)
        for handler in statement.handlers
        for node in ast.walk(handler)
        if isinstance(node, ast.Raise) and node.exc
    ]
    assert not raising
