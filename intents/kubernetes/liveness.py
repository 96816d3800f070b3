"""Whether each of the operator's loops still goes round, and the probe that tells the kubelet.

A loop that keeps failing to reach a server is alive: a restart would not bring the server back.
"""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from intents.errors import WeftError

# Twice the longest that a loop waits for any one thing, which is a silent watch.
STUCK_S = 300.0


class Liveness:
    """Each loop has a thread, whose name it goes by."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._due: dict[str, float] = {}

    def beat(self, pause_s: float = 0.0) -> None:
        self._due[threading.current_thread().name] = self._clock() + pause_s + STUCK_S

    def pause(self, seconds: float) -> None:
        self.beat(seconds)
        time.sleep(seconds)

    def stuck(self) -> list[str]:
        return sorted(loop for loop, due in self._due.copy().items() if due < self._clock())


def serve_probe(liveness: Liveness, host: str, port: int) -> ThreadingHTTPServer:
    """With no host it listens on every address, since a pod's may be IPv4 or IPv6."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path != "/healthz":
                self.send_error(404)
                return
            stuck = liveness.stuck()
            self.send_response(503 if stuck else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"stuck: {', '.join(stuck)}\n".encode() if stuck else b"ok\n")

        def log_message(self, *_: object) -> None:
            pass

    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise WeftError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    server = ThreadingHTTPServer((host, port), Probe, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
