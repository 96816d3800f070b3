"""Runs seeded failures, drains, restarts and bookings on the twin, and stops at the first broken promise."""

from __future__ import annotations

import argparse
import logging
import tempfile
import time

from tests.support.chaos import FABRICS, Chaos
from tests.support.controller import Weft


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks chaos", description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="for each fabric and seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--fabrics", nargs="+", choices=FABRICS, default=list(FABRICS)[:3])
    options = parser.parse_args(arguments)
    logging.basicConfig(level=logging.ERROR)
    for shape in options.fabrics:
        for seed in options.seeds:
            started = time.monotonic()
            with tempfile.TemporaryDirectory() as home, Weft(home, FABRICS[shape]()) as weft:
                seen = Chaos(weft, seed).run(options.steps)
            counts = ", ".join(f"{name} {count}" for name, count in sorted(seen.items()))
            print(
                f"{shape}, seed {seed}: passed in {time.monotonic() - started:.0f} s ({counts})", flush=True
            )
