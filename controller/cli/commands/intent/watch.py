"""`weft intent watch`."""

from __future__ import annotations

import json
from contextlib import closing, suppress

import click

from controller.cli import options
from controller.cli.output import say, to_the_second
from intents.answers import FINAL_STATES, Event
from intents.syntax.units import format_time


@click.command("watch")
@click.argument("name", default="")
@click.option(
    "--resume", default="", metavar="TOKEN", help="Continue after the event with this resume_token."
)
@click.option(
    "--timeout", "timeout_s", type=options.parse_seconds, metavar="DURATION", help="Stop after this long."
)
@options.tenant_option
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each event.")
def command(name: str, resume: str, timeout_s: float | None, tenant: str, as_json: bool) -> None:
    """Print events as they happen. With a NAME, stop when that intent ends.

    It rides out a restart of the controller, and misses no event.

    \b
    Examples:
      weft intent watch train-1
      weft intent watch --json --timeout 10m
    """
    from intents.client.errors import DeadlineExceeded

    weft = options.connect()
    # The watch starts first, so that an end between the two calls is seen by one of them.
    with closing(weft.watch(name, resume_token=resume, tenant=tenant, timeout_s=timeout_s)) as events:
        booking = weft.get(name, tenant=tenant) if name else None
        say(f"{booking.name} is {booking.state}." if booking else "Watching. Ctrl-C stops.")
        if booking and booking.state in FINAL_STATES and not resume:
            return
        with suppress(DeadlineExceeded, KeyboardInterrupt):
            for event in events:
                click.echo(_as_json(event) if as_json else _as_text(event))
                if booking and event.id == booking.id and event.state in FINAL_STATES:
                    return


def _as_text(event: Event) -> str:
    words = (to_the_second(event.time_us), event.name or "(fabric)", event.kind, event.state, event.message)
    return "  ".join(word for word in words if word)


def _as_json(event: Event) -> str:
    fields = ("sequence", "kind", "name", "id", "tenant", "state", "reason", "message", "resume_token")
    document = {"time": format_time(event.time_us)} | {field: getattr(event, field) for field in fields}
    return json.dumps(document, ensure_ascii=False)
