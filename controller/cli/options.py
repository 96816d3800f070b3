"""Arguments and options that several commands take."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from intents.errors import InputError
from intents.syntax.reading import Located, read_located
from intents.syntax.units import parse_duration_us, parse_rate

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from intents.client import Client


class _File(click.types.StringParamType):
    """A shell completes it as a file's name. Its reader, unlike `click.Path`, says what is wrong with it."""

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return click.Path().shell_complete(ctx, param, incomplete)


FILE = _File()


def connect(timeout_s: float = 60.0) -> Client:
    """The controller of WEFT_HOME. The connection is closed when the command ends."""
    from intents.client import Client

    return click.get_current_context().with_resource(Client(timeout_s=timeout_s))


def parse_seconds(text: str) -> float:
    """A time to wait: a duration, or a plain number of seconds."""
    try:
        seconds = float(text)
    except ValueError:
        seconds = parse_duration_us(text) / 10**6
    if not (math.isfinite(seconds) and 0 < seconds <= 10**8):
        raise InputError(f"{text!r} is not a time above zero and within three years")
    return seconds


intents_argument = click.argument("sources", nargs=-1, required=True, type=FILE, metavar="INTENTS...")
tenant_option = click.option("--tenant", default="", metavar="NAME", help="Act for this tenant.")
etag_option = click.option(
    "--etag", default="", help="Fail if the intent has changed since `show` gave this etag."
)
request_id_option = click.option(
    "--request-id", default="", metavar="ID", help="Makes a retry safe: the same ID gets the first answer."
)
default_speed_option = click.option(
    "--default-speed", type=parse_rate, metavar="RATE", help="The speed of links for which the file has none."
)
timeout_option = click.option(
    "--timeout",
    "timeout_s",
    type=parse_seconds,
    default="60s",
    show_default=True,
    metavar="DURATION",
    help="How long --wait waits.",
)


def read_sources(sources: Sequence[str]) -> list[Located]:
    """Each source is a file or a sentence. A sentence typed without quotes is joined again."""
    if len(sources) > 3 and not any(map(_stands_alone, sources)):
        sources = [" ".join(sources)]
    located = [each for source in sources for each in read_located(source)]
    names: set[str] = set()
    for each in located:
        if each.intent.name in names:
            raise each.place(InputError(f"two intents are named {each.intent.name!r}", field="name"))
        if each.intent.name:
            names.add(each.intent.name)
    return located


def placed(error: InputError, located: Sequence[Located]) -> InputError:
    """The controller names a place in the batch. The user knows files and lines."""
    found = re.fullmatch(r"intents\[(\d+)\]\.?(.*)", error.field, re.DOTALL)
    return located[int(found[1])].place(InputError(error.cause, field=found[2])) if found else error


def _stands_alone(source: str) -> bool:
    return len(source.split()) > 3 or Path(source).suffix.lower() in (".yaml", ".yml", ".json")
