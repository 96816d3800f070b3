"""What a person at a terminal gets: completion and progress."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from click.testing import CliRunner

from controller.cli.main import main


def complete(line):
    environment = {"_WEFT_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    return CliRunner().invoke(main, env=environment, prog_name="weft").stdout.split()


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("weft int", "plain,intent"),
        ("weft intent su", "plain,submit"),
        ("weft intent submit --at", "plain,--atomic"),
        ("weft lab up --switch o", "plain,ovs"),
        ("weft plan --topology exa", "file,exa"),
        ("weft serve --topology exa", "file,exa"),
        ("weft intent submit exa", "file,exa"),
        ("weft topology show exa", "file,exa"),
    ],
)
def test_completion(line, offered):
    assert complete(line) == [offered]


def test_progress_shows_on_a_terminal_and_stays_out_of_the_result(examples):
    ours, theirs = pty.openpty()
    words = ["plan", "--json", "--topology", examples / "leaf-spine.yaml", "1 Tbps between A and B for 2h"]
    with subprocess.Popen(
        [sys.executable, "-m", "controller.cli", *words],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(theirs)
        shown = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert json.load(process.stdout)["decisions"][0]["admitted"]
    assert b"Deciding" in shown and b"100%" in shown
