"""Runs `weft` in this process."""

import json
from typing import NamedTuple

from click.testing import CliRunner

from controller.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


def run(*words, home=None, stdin=None):
    """Without a `home`, it finds no controller."""
    environment = {"WEFT_HOME": str(home or "/nonexistent/weft")}
    result = CliRunner().invoke(
        main, list(map(str, words)), input=stdin, env=environment, prog_name="weft", catch_exceptions=False
    )
    return Ran(result.exit_code, result.stdout, result.stderr)
