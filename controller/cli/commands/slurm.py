"""`weft slurm`."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from controller.cli import options
from controller.cli.figures import rate
from controller.cli.output import json_option, print_facts, print_json, print_table
from intents.errors import InputError, WeftError
from intents.syntax import hostlist
from intents.syntax.units import format_latency

if TYPE_CHECKING:
    from intents.slurm.records import Record

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    help="The site's file.  [default: $WEFT_SLURM_CONF or /etc/slurm/weft.conf]",
)
_job_argument = click.argument("job", required=False)


@click.group("slurm")
def command() -> None:
    """Book the network for Slurm jobs.

    \b
    Example:
      sbatch --nodes 16 --comment "weft: ring 100Gbps" train.sh
      weft slurm show 1234
    """


@command.command()
@click.argument(
    "file", required=False, type=click.Choice(["slurm.conf", "weft.conf", "service", "task-prolog"])
)
def setup(file: str | None) -> None:
    """Print the lines to add to a site's configuration: all of them, or one file's.

    \b
    Example:
      weft slurm setup slurm.conf >> /etc/slurm/slurm.conf
    """
    from intents.slurm.setup import FILES

    if file:
        click.echo(FILES[file][1](), nl=False)
    else:
        click.echo("\n".join(f"# ---- {path}\n{lines()}" for path, lines in FILES.values()), nl=False)


@command.command()
@_config_option
@click.option("--once", is_flag=True, help="Make one pass, and exit 1 if Weft or Slurm does not answer.")
@click.option(
    "--interval",
    "interval_s",
    type=options.parse_seconds,
    default="15s",
    show_default=True,
    metavar="DURATION",
)
def sync(config: Path | None, once: bool, interval_s: float) -> None:
    """Follow jobs' time limits, and release what a missed epilog left. Run it as SlurmUser.

    \b
    Example:
      weft slurm sync --once
    """
    from intents.slurm.logs import tolerating
    from intents.slurm.site import read_site
    from intents.slurm.sync import Sync

    site = read_site(config)
    if once:
        Sync(site).run_once()
        return
    if interval_s * 2e6 > site.grace_us:
        raise InputError("must be at most half of Grace, or bookings could end early", field="--interval")
    service = Sync(site)
    while True:
        with tolerating():
            service.run_once()
        time.sleep(interval_s)


@command.command()
@_job_argument
@_config_option
@json_option
def show(job: str | None, config: Path | None, as_json: bool) -> None:
    """Say what became of a job's request, with its network report once it has ended.

    Inside a job, JOB defaults to that job. No token is needed.

    \b
    Example:
      weft slurm show 1234
    """
    record = _record(job, config)
    if as_json:
        print_json(record._asdict())
        return
    print_facts(
        {
            "Job": record.label,
            "Request": record.request,
            "Outcome": record.outcome,
            "Reason": record.reason,
            "Detail": record.message,
            "Intent": record.intent,
            "Enforced by": record.enforced_by,
        }
        | {f"Group {order['group']}": _hosts(order) for order in record.ranks or ()}
    )
    if record.report:
        _print_report(record.report)


@command.command()
@_job_argument
@_config_option
@click.option("--group", metavar="NAME", help="One of the request's groups.  [default: the first]")
@click.option("--hostfile", is_flag=True, help="Print only hosts, a line for each rank, for SLURM_HOSTFILE.")
@click.option(
    "--per-host", type=click.IntRange(1, 4096), default=1, help="The hostfile's ranks on each host."
)
@json_option
def ranks(
    job: str | None, config: Path | None, group: str | None, hostfile: bool, per_host: int, as_json: bool
) -> None:
    """Print the order of hosts and NICs for which a job's network was booked.

    \b
    Example:
      weft slurm ranks --hostfile --per-host 8 > hosts
    """
    record = _record(job, config)
    if not record.ranks:
        raise WeftError(f"job {record.label} has no booking: {record.message}")
    by_group = {order["group"]: order for order in record.ranks}
    if group is not None and group not in by_group:
        raise InputError(f"the request has no group {group!r}; use {', '.join(by_group)}", field="--group")
    hosts = by_group[group or record.ranks[0]["group"]]["hosts"]
    if as_json:
        print_json({"hosts": hosts})
    elif hostfile:
        click.echo("".join(f"{host['name']}\n" * per_host for host in hosts), nl=False)
    else:
        rows = [
            (place, host["name"], nic["rail"], nic["address"])
            for place, host in enumerate(hosts)
            for nic in host["nics"]
        ]
        print_table(("Place", "Host", "Rail", "Address"), rows)


@command.command()
@_job_argument
@_config_option
def env(job: str | None, config: Path | None) -> None:
    """Print shell commands that set a job's environment, for a site without Weft's TaskProlog.

    \b
    Examples:
      eval "$(weft slurm env)"
      weft slurm env 1234
    """
    from intents.slurm.records import Records
    from intents.slurm.site import read_site

    record = _record(job, config)
    script = Records(read_site(config)).environment(record.job)
    if script is None:
        raise WeftError(
            f"job {record.label} has no booking in force; it is {record.outcome}: {record.message}"
        )
    click.echo(script, nl=False)


def _print_report(report: dict[str, Any]) -> None:
    latency, outside_bps = report["latency"], report["outside_bps"]
    click.echo()
    print_facts(
        {
            "Verdict": report["verdict"],
            "Latency, p99": latency and format_latency(latency["p99_ns"]),
            "Worst link": report["worst_link"],
            "Outside its pairs": f"{rate(outside_bps)}; see `weft slurm ranks`" if outside_bps else "",
        }
    )
    rates = ("promised_bps", "offered_bps", "delivered_bps")
    rows = [
        (each["source"], each["destination"], *(rate(each[key]) for key in rates), each["verdict"])
        for each in report["directions"]
    ]
    if rows:
        click.echo()
        print_table(("From", "To", "Promised", "Offered", "Delivered", "Verdict"), rows)
    if advice := report.get("advice"):
        click.echo(f"\n{advice}")


def _hosts(order: dict[str, Any]) -> str:
    return hostlist.compress(host["name"] for host in order["hosts"])


def _record(job: str | None, config: Path | None) -> Record:
    from intents.slurm.records import Records
    from intents.slurm.site import read_site

    if not (job := job or os.environ.get("SLURM_JOB_ID")):
        raise InputError("give a job's id; it may be left out only inside a job")
    site = read_site(config)
    if record := Records(site).read(job.strip().removesuffix("+0")):
        return record
    raise WeftError(
        f"{site.job_dir} has no record of job {job}: it has not started, or it asked nothing of Weft"
    )
