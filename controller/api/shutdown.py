"""Ends the process soon after it is asked to, even if a call to the database never returns.

Ending at any instant is safe: a reply follows its commit, and the switches keep their rules.
"""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import threading
import time
from contextlib import suppress

STOP_WITHIN_S = 4.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def stop_on_signals(stop: asyncio.Event) -> None:
    """For a process that is nothing but a controller. A thread hears the signal, as the loop may be stuck."""
    loop = asyncio.get_running_loop()
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)

    def watch() -> None:
        while heard.recv(1)[0] not in _SIGNALS:
            pass
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(stop.set)
        time.sleep(STOP_WITHIN_S)
        # Not through logging, whose lock a stuck thread may hold.
        with suppress(OSError):
            os.write(2, b"weft: stopping without waiting any longer; nothing that was answered is lost\n")
        os._exit(0)

    threading.Thread(target=watch, name="weft-shutdown", daemon=True).start()
