"""`weft telemetry`."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import islice

import click

from controller.cli import options
from controller.cli.figures import document
from controller.cli.output import json_option, print_facts, print_json, print_table
from intents.errors import InputError
from intents.syntax.units import format_duration, parse_duration_us
from intents.telemetry import EcnSetting, TelemetrySettings

_PROTOCOLS = {6: "tcp", 17: "udp"}


@click.group("telemetry")
def command() -> None:
    """Set sampling, ECN curves and retention, and see the paths that packets took.

    For the figures themselves, see `weft intent report`, `weft matrix` and `weft top`.

    \b
    Examples:
      weft telemetry sample 8
      weft telemetry paths
    """


@command.command()
@json_option
def show(as_json: bool) -> None:
    """Show the settings.

    \b
    Example:
      weft telemetry show --json
    """
    _print_settings(options.connect().telemetry.settings(), as_json)


def _parse_every(text: str) -> int | None:
    word = text.strip().lower()
    if word in ("off", "default"):
        return 0 if word == "off" else None
    if not word.isdecimal() or len(word) > 18:
        raise InputError(f"{text!r} is not a whole number, `off` or `default`", field="EVERY")
    return int(word)


@command.command()
@click.argument("every")
@click.option("--intent", "name", metavar="NAME", help="Only this intent. EVERY may then be `default`.")
@click.option("--best-effort", is_flag=True, help="The traffic that no intent covers.")
@options.tenant_option
@json_option
def sample(every: str, name: str | None, best_effort: bool, tenant: str, as_json: bool) -> None:
    """Put INT in one packet in EVERY, or in none with `off`.

    With neither option, it is for every intent that has no rate of its own.

    \b
    Example:
      weft telemetry sample 4 --intent train-1
    """
    parsed = _parse_every(every)
    if name is not None and best_effort:
        raise InputError("give --intent or --best-effort, not both")
    if name is None and parsed is None:
        raise InputError("`default` goes with --intent")
    telemetry = options.connect().telemetry
    if name is not None:
        applied = telemetry.sample(name, parsed, tenant=tenant)
        if as_json:
            print_json({"name": name, "sample_every": applied})
        else:
            click.echo(f"{name}: {_describe_sampling(applied)}")
    elif best_effort:
        _print_settings(telemetry.update_settings(best_effort_sample_every=parsed), as_json)
    else:
        _print_settings(telemetry.update_settings(sample_every=parsed), as_json)


def _parse_percent(text: str) -> int:
    digits = text.strip().removesuffix("%").strip()
    if not digits.isdecimal() or len(digits) > 3:
        raise InputError(f"{text!r} is not a whole percentage, such as 20%")
    return int(digits)


@command.command()
@click.option("--kmin", type=int, metavar="PACKETS", help="The depth above which marking starts.")
@click.option("--kmax", type=int, metavar="PACKETS", help="The depth above which every packet is marked.")
@click.option("--pmax", type=_parse_percent, metavar="PERCENT", help="The chance of a mark at --kmax.")
@click.option("--off", is_flag=True, help="Mark nothing in these queues.")
@click.option("--reset", is_flag=True, help="Put every queue back to the default curve.")
@click.option("--switch", "switches", default="", metavar="NAMES", help="A host list.  [default: all]")
@click.option("--port", metavar="PORT", help="An interface's name, or a number.  [default: all]")
@click.option("--queue", type=click.Choice(("booked", "best-effort", "secondary")), help="[default: all]")
@json_option
def ecn(
    kmin: int | None,
    kmax: int | None,
    pmax: int | None,
    off: bool,
    reset: bool,
    switches: str,
    port: str | None,
    queue: str | None,
    as_json: bool,
) -> None:
    """Set the curve by which queues mark packets with ECN.

    \b
    Example:
      weft telemetry ecn --kmin 5 --kmax 30 --pmax 50% --switch "spine[1-2]" --queue booked
    """
    given = sum(value is not None for value in (kmin, kmax, pmax))
    if (given, off + reset) not in ((3, 0), (0, 1)):
        raise InputError("give all of --kmin, --kmax and --pmax, or --off, or --reset")
    if port is not None and not (port := port.strip()):
        raise InputError("is empty; leave it out for every port", field="--port")
    if reset and (switches or port or queue):
        raise InputError("--reset is for every queue; leave out --switch, --port and --queue")
    setting = EcnSetting(
        switches=switches,
        port=int(port) if port and port.isdecimal() and len(port) < 10 else 0,
        interface=port or "",
        queue=queue or "",
        kmin_packets=kmin or 0,
        kmax_packets=kmax or 0,
        pmax_percent=pmax or 0,
        off=off,
    )
    settings = options.connect().telemetry.update_settings(reset_ecn=reset, ecn=() if reset else (setting,))
    _print_settings(settings, as_json)


@command.command()
@click.argument("duration")
@json_option
def keep(duration: str, as_json: bool) -> None:
    """Set how long history is kept. Older history is deleted.

    \b
    Example:
      weft telemetry keep 90d
    """
    retention_s = parse_duration_us(duration) // 10**6
    _print_settings(options.connect().telemetry.update_settings(retention_s=retention_s), as_json)


@command.command()
@click.option("--intent", "name", default="", metavar="NAME", help="Only this intent's packets.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@options.tenant_option
@json_option
def paths(name: str, limit: int, tenant: str, as_json: bool) -> None:
    """List the paths that sampled packets took most recently.

    \b
    Example:
      weft telemetry paths --intent train-1
    """
    seen = options.connect().telemetry.paths(name, tenant=tenant, limit=limit)
    if as_json:
        print_json({"paths": list(map(document, seen))})
        return
    print_table(
        ("Intent", "From", "To", "Flow", "Samples", "Path"),
        (
            (
                path.intent or "-",
                path.source,
                path.destination,
                f"{_PROTOCOLS.get(path.protocol, path.protocol)} {path.source_port} > {path.destination_port}"
                + (f" QP {path.queue_pair}" if path.queue_pair else ""),
                path.samples,
                " ".join(link.partition(" -> ")[0] for link in path.links),
            )
            for path in seen
        ),
    )


@command.command()
@click.argument("name")
@click.option("--count", "updates", type=click.IntRange(1, 10**9), help="Stop after this many lines.")
@options.tenant_option
def pace(name: str, updates: int | None, tenant: str) -> None:
    """Print the load on an intent's hops, as a line of JSON for each period, until the intent ends.

    \b
    Example:
      weft telemetry pace train-1 --count 10
    """
    with suppress(KeyboardInterrupt):
        for load in islice(options.connect().telemetry.pace(name, tenant=tenant), updates):
            click.echo(json.dumps(document(load), ensure_ascii=False))


def _describe_sampling(every: int) -> str:
    return f"1 packet in {every:,}" if every else "off"


def _print_settings(settings: TelemetrySettings, as_json: bool) -> None:
    if as_json:
        print_json(document(settings))
        return
    facts = {"INT": "these switches have none"}
    if settings.in_band_telemetry:
        facts = {
            "INT for intents": _describe_sampling(settings.sample_every),
            "INT for best effort": _describe_sampling(settings.best_effort_sample_every),
        }
    curves = "the default curve" + (", except as below" if settings.ecn else "")
    facts["ECN"] = curves if settings.ecn_marking else "these switches cannot mark"
    print_facts(facts | {"History": format_duration(settings.retention_s * 10**6)})
    if settings.ecn:
        click.echo()
        print_table(
            ("Switches", "Port", "Queue", "Kmin", "Kmax", "Pmax"),
            (
                (
                    *(each.switches or "all", each.interface or each.port or "all", each.queue or "all"),
                    *(
                        ("off", "", "")
                        if each.off
                        else (each.kmin_packets, each.kmax_packets, f"{each.pmax_percent}%")
                    ),
                )
                for each in settings.ecn
            ),
        )
