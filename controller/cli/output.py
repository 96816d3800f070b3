"""Results go to standard output and messages to standard error. Users' text is never read as markup."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from intents.syntax.units import format_time

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False))


def say(message: str) -> None:
    click.echo(message, err=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if title:
        click.echo(title)
    # A pipe gets whole lines, so that grep finds them.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def print_facts(facts: Mapping[str, object]) -> None:
    """A line for each fact that is not empty."""
    shown = {label: value for label, value in facts.items() if value not in ("", None)}
    width = max(map(len, shown), default=0)
    for label, value in shown.items():
        click.echo(f"{label:<{width}}  {value}")


def to_the_second(instant_us: int) -> str:
    return format_time(instant_us - instant_us % 10**6)
