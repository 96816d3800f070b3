"""What the commands print with --json may only grow."""

import pytest

from tests.compatibility.outputs import printed_promises
from tests.support.manual import every_command
from tools.compatibility import JSON_BASELINE, baseline, json_promises

UNGUARDED = {
    "weft lab up": "starts a lab, which needs root",
    "weft lab status": "asks a running lab",
    "weft lab check": "starts a lab, which needs root",
    "weft lab run": "starts a lab, which needs root",
}


def test_the_output_keeps_every_promise_and_the_baseline_has_them_all():
    now = json_promises()
    assert not baseline(JSON_BASELINE) - now, "this breaks existing scripts"
    assert not now - baseline(JSON_BASELINE), "run python -m tools.compatibility json"


def test_every_command_that_prints_json_is_guarded_or_says_why_not():
    offered = {
        " ".join(["weft", *path])
        for path, command in every_command()
        if any("--json" in parameter.opts for parameter in command.params)
    }
    guarded = {line.partition(": prints ")[0] for line in baseline(JSON_BASELINE) if ": prints " in line}
    assert offered - guarded == UNGUARDED.keys(), "run the command in tests/compatibility/outputs.py"


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        ('{"links": [{}], "groups": {"A": "h1"}}', True),
        ('{"links": [{"rate": 1}], "groups": {"A": "h1"}}', True),
        ('{"links": [{"bps": "1"}], "groups": {"A": "h1"}}', True),
        ('{"links": [{"bps": 1.0}], "groups": {"A": "h1"}}', True),
        ('{"links": [{"bps": null}], "groups": {"A": "h1"}}', True),
        ('{"links": {"bps": 1}, "groups": {"A": "h1"}}', True),
        ('{"links": [{"bps": 1}], "groups": {"A": ["h1"]}}', True),
        ('{"links": [{"bps": 2, "up": true}], "groups": {"B": "h2"}}', False),
    ],
)
def test_changed_output_is_a_break_unless_it_only_gains_keys(changed, breaks):
    old = set(printed_promises("weft top", '{"links": [{"bps": 1}], "groups": {"A": "h1"}}'))
    assert bool(old - set(printed_promises("weft top", changed))) == breaks


def test_a_line_for_each_document_must_stay_so():
    old = set(printed_promises("weft intent watch", '{"a": 1}\n{"a": 2}\n'))
    assert old - set(printed_promises("weft intent watch", '{\n  "a": 1\n}\n'))
