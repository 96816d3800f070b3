"""`weft run`."""

from __future__ import annotations

import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.commands.intent.report import command as report
from controller.cli.decisions import decided, exit_if_refused, print_decisions
from controller.cli.running import tell
from controller.cli.running.relay import Interrupted, Relay, exit_as
from intents.answers import Booking
from intents.errors import InputError, WeftError
from intents.launch.environment import ADVICE, Environment, for_mpirun, job_environment, name_in
from intents.syntax.reading import Located
from intents.syntax.sentences import parse_sentence

if TYPE_CHECKING:
    from intents.client import Client
    from intents.client.ranks import RankOrder

# As shells have them.
_CANNOT_RUN, _NOT_FOUND = 126, 127
_DECIDE_TIMEOUT_S = 600.0
_CALL_TIMEOUT_S = 10.0


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click drops the `--`, which is all that divides a sentence without quotes from the command."""
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["words"] = args[cut + 1 :]
        return rest


@click.command("run", cls=_Run)
@click.argument("sources", nargs=-1, required=True, type=options.FILE, metavar="INTENT -- COMMAND...")
@click.option(
    "--timeout",
    "timeout_s",
    type=options.parse_seconds,
    default="60s",
    show_default=True,
    metavar="DURATION",
    help="How long after its start the booking may take to be in force.",
)
@options.tenant_option
def command(sources: tuple[str, ...], timeout_s: float, tenant: str, words: list[str]) -> None:
    """Book the network, run a command with the job's environment, release and report.

    INTENT is a sentence or a file. A sentence with no end lasts as long as the command. Exits as the
    command did, or 3 if the intent is refused. Weft's own output goes to standard error.

    \b
    Examples:
      weft run "max among gpu[01-16] for 2h" -- mpirun python train.py
      weft run "ring 25% on gpu[01-04] for 1m" -- printenv WEFT_HOSTS NCCL_ALGO
    """
    if not words:
        raise click.UsageError("give a command after --, as in `weft run INTENT -- mpirun python train.py`")
    located = _read(sources)
    if not shutil.which(words[0]):
        exists = os.sep in words[0] and Path(words[0]).exists()
        tell(f"cannot run {words[0]!r}: {'it is not executable' if exists else 'there is no such command'}")
        exit_as(_CANNOT_RUN if exists else _NOT_FOUND)
    with Relay() as relay:
        try:
            status = _run(relay, located, words, timeout_s, tenant)
        except Interrupted as interrupt:
            tell("interrupted; the command did not run")
            status = -interrupt.number
    exit_as(status)


def _read(sources: Sequence[str]) -> list[Located]:
    try:
        return options.read_sources(sources)
    except InputError as error:
        if error.file or error.field != "duration":
            raise
        return [Located(parse_sentence(" ".join(sources), open_ended=True))]


def _run(relay: Relay, located: list[Located], words: list[str], timeout_s: float, tenant: str) -> int:
    from controller.cli.running.keeper import LEASE_US, Keeper

    intents = [replace(each.intent, lease_us=each.intent.lease_us or LEASE_US) for each in located]
    try:
        decisions = options.connect(_DECIDE_TIMEOUT_S).create_batch(intents, tenant=tenant)
    except InputError as error:
        raise options.placed(error, located) from None
    outcomes = list(map(decided, intents, decisions))
    weft = options.connect(_CALL_TIMEOUT_S)
    bookings = [decision.booking for decision in decisions if decision.booking]
    with suppress(OSError), redirect_stdout(sys.stderr):
        print_decisions(outcomes)
    exit_if_refused(outcomes)

    with Keeper(weft, bookings) as keeper:
        booking = keeper.wait_until_in_force(timeout_s, relay.check)[0]
        try:
            status = _launch(relay, words, _environment(weft, booking, words))
        except OSError as error:
            tell(f"cannot run {words[0]!r}: {error.strerror}")
            return _CANNOT_RUN
    if keeper.released:
        for booking in bookings:
            _report(booking)
    return status


def _environment(weft: Client, booking: Booking, words: list[str]) -> Environment:
    orders = weft.ranks.of(booking.id, tenant=booking.tenant)
    environment = job_environment(booking, orders)
    for warning in environment.warnings(os.environ):
        tell(warning)
    if advised := environment.advised((*os.environ, *words)):
        tell(f"{ADVICE}: {' '.join(f'{name}={value}' for name, value in advised.items())}")
    if Path(words[0]).name.startswith(("mpirun", "mpiexec")):
        _warn_of_open_mpi(environment, orders)
    return environment


def _warn_of_open_mpi(environment: Environment, orders: list[RankOrder]) -> None:
    first, *others = environment.slots
    here = name_in(orders, socket.gethostname().partition(".")[0])
    if environment.ordered and here in others:
        tell(f"Open MPI gives rank 0 to the host that starts it; start it on {first}, not on {here}")


def _launch(relay: Relay, words: list[str], environment: Environment) -> int:
    with tempfile.TemporaryDirectory(prefix="weft-run-", ignore_cleanup_errors=True) as folder:
        host_file = Path(folder, "hosts")
        host_file.write_text(environment.host_file())
        variables = environment.variables(os.environ)
        if not any(re.search(r"\bmca_base_env_list\b", word) for word in words):
            variables = for_mpirun(variables, os.environ)
        variables = {**os.environ, **variables, "WEFT_HOSTFILE": str(host_file)}
        variables.setdefault("OMPI_MCA_orte_default_hostfile", str(host_file))
        return relay.run(words, variables)


def _report(booking: Booking) -> None:
    try:
        with suppress(OSError), redirect_stdout(sys.stderr):
            click.echo()
            click.get_current_context().invoke(report, name=booking.id, tenant=booking.tenant)
    except WeftError as error:
        tell(f"no report on {booking.name}: {error}")
