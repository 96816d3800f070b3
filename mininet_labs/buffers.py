"""Gives the userspace datapath of a lab's own Open vSwitch room for its queues.

It sends on all its ports through one socket, and queued packets count against that socket's buffer, which by
default holds about 90. Beyond that, every class of every port loses packets. Open vSwitch has no setting for
the size, and the kernel's default is the whole machine's, so the lab sets it on the sockets themselves.
"""

from __future__ import annotations

import ctypes
import os
import socket
from contextlib import suppress
from pathlib import Path

from mininet_labs.system import LabError

_SYS_PIDFD_GETFD = 438
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_SEND_BYTES, _RECEIVE_BYTES = 64 << 20, 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


def enlarge_packet_sockets(pid: int) -> None:
    inodes = {line.split()[-1] for line in Path(f"/proc/{pid}/net/packet").read_text().splitlines()[1:]}
    process = os.pidfd_open(pid)
    try:
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if descriptor.readlink().name.removeprefix("socket:[").removesuffix("]") in inodes:
                    _enlarge(process, int(descriptor.name))
    finally:
        os.close(process)


def _enlarge(process: int, descriptor: int) -> None:
    if (copy := _libc.syscall(_SYS_PIDFD_GETFD, process, descriptor, 0)) < 0:
        cause = os.strerror(ctypes.get_errno())
        raise LabError(
            f"cannot size Open vSwitch's sockets: {cause}; this needs Linux 5.6 and CAP_SYS_PTRACE"
        )
    with socket.socket(fileno=copy) as shared:
        shared.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _SEND_BYTES)
        shared.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _RECEIVE_BYTES)
