import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from controller.service.saver import Saver


async def test_a_stop_saves_in_order_a_batch_that_was_still_waiting_for_a_thread():
    batches, written, taken, release = ["first", "last"], [], asyncio.Event(), threading.Event()

    def take():
        taken.set()
        return batches.pop(0)

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    busy = loop.run_in_executor(None, release.wait)
    saver = Saver(what="usage", clock=int, take=take, write=written.append, put_back=print, tidy=print)
    saver.due.set()
    running = asyncio.create_task(saver.run())
    await taken.wait()
    running.cancel()
    await asyncio.wait([running])
    release.set()
    await busy
    assert written == ["first", "last"]
