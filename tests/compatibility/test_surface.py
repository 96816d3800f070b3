"""The commands, their flags and the Python client may only grow."""

import click
import pytest

from tools.compatibility import SURFACE_BASELINE, baseline
from tools.surface import command_promises, python_promises, surface_promises


def test_the_command_and_the_client_keep_every_promise_and_the_baseline_has_them_all():
    now = surface_promises()
    assert not baseline(SURFACE_BASELINE) - now, "this breaks existing scripts"
    assert not now - baseline(SURFACE_BASELINE), "run python -m tools.compatibility surface"


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda name: None, True),
        (lambda label, wait=False: None, True),
        (lambda name, *, wait=False: None, True),
        (lambda name, tenant="", wait=False: None, True),
        (lambda name, wait=False, *, tenant: None, True),
        (lambda name, wait=False, tenant="": None, False),
    ],
)
def test_a_changed_function_is_a_break_unless_old_calls_still_fit(changed, breaks):
    old = set(python_promises("get", lambda name, wait=False: None))
    assert bool(old - set(python_promises("get", changed))) == breaks


@pytest.mark.parametrize(
    ("options", "breaks"),
    [
        ([click.Option(["--await"], is_flag=True)], True),
        ([click.Option(["--wait"])], True),
        ([click.Option(["--wait"], is_flag=True), click.Option(["--tenant"], required=True)], True),
        ([click.Option(["--wait", "-w"], is_flag=True), click.Option(["--tenant"])], False),
    ],
)
def test_a_changed_command_is_a_break_unless_old_lines_still_fit(options, breaks):
    old = set(command_promises("get", click.Command("get", params=[click.Option(["--wait"], is_flag=True)])))
    assert bool(old - set(command_promises("get", click.Command("get", params=options)))) == breaks


def test_an_argument_may_become_optional_but_may_not_go_or_become_required():
    required, optional, gone = (
        set(command_promises("get", click.Command("get", params=params)))
        for params in ([click.Argument(["file"])], [click.Argument(["file"], required=False)], [])
    )
    assert required <= optional and required - gone and optional - required
