"""Runs one benchmark, which is any module here that has `main(arguments)`, or all those of speed."""

from __future__ import annotations

import ast
import importlib
import subprocess
import sys
from pathlib import Path

# "Controller speed" in docs/performance.md. `standby` needs PostgreSQL, and the last two root and BMv2.
SPEED = (
    "startup",
    "slurm_prolog",
    "decide",
    "repair",
    "reroute",
    "rules",
    "serve",
    "standby",
    "notice",
    "admissions",
    "reports",
    "te mesh",
    "bmv2_writes",
    "sessions",
)


def _summaries() -> dict[str, str]:
    """Read from the source, since some benchmarks need a lab even to be imported."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def _run_each(commands: tuple[str, ...]) -> int:
    """Each has a process of its own, so that none inherits another's heap, and a failure stops no other."""
    failed = []
    for step, command in enumerate(commands, 1):
        print(f"\n[{step}/{len(commands)}] python -m benchmarks {command}", flush=True)
        if subprocess.run([sys.executable, "-m", "benchmarks", *command.split()], check=False).returncode:
            failed.append(command)
    if failed:
        print(f"\nThese did not finish: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def main(arguments: list[str]) -> int:
    if arguments == ["speed"]:
        return _run_each(SPEED)
    summaries = _summaries()
    if arguments and arguments[0] in summaries:
        return importlib.import_module(f"benchmarks.{arguments[0]}").main(arguments[1:]) or 0
    print("Usage: python -m benchmarks NAME [OPTIONS]\n")
    speed = "Runs every benchmark of the controller's speed."
    for name, summary in {"speed": speed, **summaries}.items():
        print(f"  {name:<14}{summary}")
    return 0 if arguments in ([], ["-h"], ["--help"]) else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
