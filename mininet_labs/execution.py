"""Runs a command on a lab host as if it had been typed there."""

from __future__ import annotations

import ctypes
import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from mininet_labs.system import LabError

_CLONE_NEWUTS = 0x0400_0000
_PR_SET_PDEATHSIG = 1
_SI_KERNEL = 0x80
_HOST_NAME_BYTES = 64
_RELAYED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_libc = ctypes.CDLL(None, use_errno=True)


def execute(namespaces: Path, hostname: str, command: Sequence[str]) -> int:
    """Returns the status as a shell would. `namespaces` is the /proc/PID/ns of a process on the host.

    The command joins the lab's PID namespace, so it and its children end with the lab. That leaves this
    process unable to start threads, so it should exit afterwards.
    """
    try:
        pid, net, mount = (os.open(namespaces / kind, os.O_RDONLY) for kind in ("pid", "net", "mnt"))
        _check(_libc.setns(pid, 0))
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_RELAYED, signal.SIGCHLD})
        child = os.fork()
    except OSError as error:
        raise LabError(f"cannot enter {hostname}: {error.strerror}") from None
    if child == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(net, mount, hostname, command)
    while True:
        received = signal.sigwaitinfo({*_RELAYED, signal.SIGCHLD})
        # What the terminal sends has reached the command already.
        if received.si_signo in _RELAYED and received.si_code != _SI_KERNEL:
            os.kill(child, received.si_signo)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _become(net: int, mount: int, hostname: str, command: Sequence[str]) -> NoReturn:
    status = 126
    try:
        folder = Path.cwd()
        _check(_libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL))
        _check(_libc.setns(net, 0))
        _check(_libc.setns(mount, 0))
        _check(_libc.unshare(_CLONE_NEWUTS))
        socket.sethostname(hostname.encode()[:_HOST_NAME_BYTES].decode(errors="ignore"))
        os.chdir(folder)
        # Python ignores these, and a program would inherit that.
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.execvp(command[0], list(command))
    except OSError as error:
        print(f"weft: {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        status = 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        os._exit(status)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
