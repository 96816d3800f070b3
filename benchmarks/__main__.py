"""Runs one benchmark: any module here that has `main(arguments)`."""

from __future__ import annotations

import ast
import importlib
import sys
from pathlib import Path


def _summaries() -> dict[str, str]:
    """Read from the source, since some benchmarks need a lab even to be imported."""
    found = {}
    for path in sorted(Path(__file__).parent.glob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            found[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return found


def main(arguments: list[str]) -> int:
    summaries = _summaries()
    if arguments and arguments[0] in summaries:
        return importlib.import_module(f"benchmarks.{arguments[0]}").main(arguments[1:]) or 0
    print("Usage: python -m benchmarks NAME [OPTIONS]\n")
    for name, summary in summaries.items():
        print(f"  {name:<14}{summary}")
    return 0 if arguments in ([], ["-h"], ["--help"]) else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
