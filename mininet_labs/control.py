"""The socket between `weft lab` and a supervisor: one JSON request and one reply for each connection."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from intents.errors import InputError, WeftError
from mininet_labs.system import LabError

_REQUEST_TIMEOUT_S = 5


class NoLabError(LabError):
    """Nothing answers: there never was a lab here, or it has ended."""


def listen(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with _address(folder) as address:
        listener.bind(address)
    listener.listen(256)
    return listener


def serve(listener: socket.socket, handlers: dict[str, Callable[..., object]]) -> NoReturn:
    while True:
        connection, _ = listener.accept()
        connection.settimeout(_REQUEST_TIMEOUT_S)
        # A caller that hangs up must not end the lab.
        with contextlib.suppress(OSError, json.JSONDecodeError), connection, connection.makefile() as lines:
            request = json.loads(lines.readline())
            try:
                reply = {"result": handlers[request.pop("verb")](**request)}
            except WeftError as error:
                reply = {"error": str(error), "bad_input": isinstance(error, InputError)}
            connection.sendall(json.dumps(reply).encode() + b"\n")


def call(folder: Path, verb: str, timeout_s: float | None = None, **arguments: object) -> Any:
    with _connect(folder) as connection, connection.makefile() as lines:
        connection.settimeout(timeout_s)
        try:
            connection.sendall(json.dumps({"verb": verb, **arguments}).encode() + b"\n")
            line = lines.readline()
        except ConnectionError:
            line = ""
        except TimeoutError:
            raise LabError("the lab's supervisor does not answer") from None
    if not line:
        raise NoLabError("the lab ended before it answered")
    reply = json.loads(line)
    if "error" in reply:
        raise (InputError if reply["bad_input"] else LabError)(reply["error"])
    return reply["result"]


def first_process(folder: Path) -> int:
    """The id of the lab's first process. The kernel names it, so it is never stale, as a pid file can be."""
    with _connect(folder) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    if not (pid := int(struct.unpack("3i", credentials)[0])):
        raise LabError("run this on the machine itself, not on one of the lab's hosts")
    return pid


def _connect(folder: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(folder) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise LabError(f"only root may use the lab in {folder.parent}") from None
        raise NoLabError(f"no lab is running in {folder.parent}; start one with `weft lab up`") from None
    return connection


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A socket's path must fit in 107 bytes, however deep the folder is."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/control.sock"
    finally:
        os.close(descriptor)
