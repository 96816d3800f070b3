"""Lets the controller open as many files as the system allows.

Each real switch takes a socket or two, and a shell's usual limit is only 1,024, for the sake of `select`.
"""

from __future__ import annotations

import resource
from contextlib import suppress

_ENOUGH = 65_536


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        # macOS may refuse less than its own hard limit.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
