"""ExaBGP takes commands only from a child of its own. This is that child: it joins ExaBGP to the controller.

It also ends ExaBGP once the controller has died or hangs, so that routes which nobody watches expire.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress

# The controller sends an empty line every second.
_SILENCE_S = 10


def _pass_on_events(controller: socket.socket) -> None:
    with suppress(OSError):
        while events := os.read(0, 1 << 16):
            controller.sendall(events)
        controller.shutdown(socket.SHUT_RDWR)


def main(path: str) -> None:
    speaker = os.getppid()
    with suppress(OSError), socket.socket(socket.AF_UNIX) as controller:
        controller.settimeout(_SILENCE_S)
        controller.connect(path)
        threading.Thread(target=_pass_on_events, args=(controller,), daemon=True).start()
        for command in controller.makefile("rb"):
            if command.strip():
                sys.stdout.buffer.write(command)
                sys.stdout.buffer.flush()
    if os.getppid() == speaker:
        os.kill(speaker, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1])
