"""The fork server imports this once, so that each `weft serve` that a test forks starts at once."""

import os
import time

import controller.api.configuration
import controller.api.server
import controller.store.migrations.versions  # noqa: F401
from controller.cli.main import main


def run_weft(words, home, log, clock_offset_ns):
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + clock_offset_ns.value
    os.environ["WEFT_HOME"] = home
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    main(words, prog_name="weft")
