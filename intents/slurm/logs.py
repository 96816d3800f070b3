"""slurmctld discards what its scripts print, so the hooks write to the system log too."""

from __future__ import annotations

import os
import sys
import syslog
from collections.abc import Iterator
from contextlib import contextmanager

from intents.errors import WeftError


def log(message: str) -> None:
    line = "".join(each if each.isprintable() else " " for each in message)
    print(f"weft: {line}", file=sys.stderr, flush=True)
    # systemd already logs what the sync service prints.
    if "JOURNAL_STREAM" not in os.environ:
        syslog.syslog(syslog.LOG_DAEMON | syslog.LOG_NOTICE, f"weft: {line}")


@contextmanager
def tolerating() -> Iterator[None]:
    """For a step whose failure must not stop the next."""
    try:
        yield
    except WeftError as error:
        log(str(error))
