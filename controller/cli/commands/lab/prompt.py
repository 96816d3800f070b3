"""`weft lab prompt`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from controller.cli.commands.lab import current_lab


@click.command("prompt")
@click.argument("script", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(script: Path | None) -> None:
    """Open Mininet's `mininet>` prompt on the lab, or run a file of its commands.

    Leaving the prompt leaves the lab running.

    \b
    Example:
      weft lab prompt
      mininet> gpu01 ping -c3 gpu07
      mininet> link leaf1 spine1 down
    """
    lab = current_lab()
    prompt = [sys.executable, "-Pm", "mininet_labs.prompt", str(lab.folder), str(script or "")]
    raise SystemExit(lab.execute(lab.status()["switches"][0]["name"], prompt))
