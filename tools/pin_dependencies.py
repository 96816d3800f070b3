"""Pins what CI installs to the newest versions that pyproject.toml allows, in .ci/constraints.txt."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / ".ci" / "constraints.txt"


def requirements() -> list[str]:
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project = settings["project"]
    extras = [each for extra in project["optional-dependencies"].values() for each in extra]
    # Hatchling asks for `editables` only once an editable install is under way.
    return [*project["dependencies"], *extras, *settings["build-system"]["requires"], "editables"]


def main() -> None:
    resolve = ["install", "--quiet", "--dry-run", "--ignore-installed", "--report", "-", *requirements()]
    environment = {name: value for name, value in os.environ.items() if name != "PIP_CONSTRAINT"}
    report = json.loads(subprocess.check_output([sys.executable, "-m", "pip", *resolve], env=environment))
    versions = {each["metadata"]["name"].lower(): each["metadata"]["version"] for each in report["install"]}
    heading = f"# What CI installs, resolved for Python {report['environment']['python_version']}."
    lines = [f"{heading} `make constraints` writes this file."]
    lines += [f"{name}=={version}" for name, version in sorted(versions.items())]
    CONSTRAINTS.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
