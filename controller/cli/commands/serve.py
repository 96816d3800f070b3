"""`weft serve`: run the controller."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from controller.cli import options
from intents.syntax.units import parse_rate

config_option = click.option(
    "--config", type=options.FILE, metavar="FILE", help="The default is weft.yaml in WEFT_HOME, if it exists."
)
database_option = click.option(
    "--database",
    metavar="URL",
    help="A SQLite file, or postgresql://... The default is weft.db in WEFT_HOME.",
)


@click.command("serve")
@click.option(
    "--topology",
    type=options.FILE,
    metavar="FILE",
    help="The fabric. Needed the first time; then it is stored.",
)
@click.option("--default-speed", type=parse_rate, metavar="RATE", help="For links that have no speed.")
@config_option
@database_option
@click.option("--listen", metavar="HOST:PORT", help="The default is a free port on loopback.")
@click.option("--dashboard", metavar="HOST:PORT", help="Also for /metrics. Likewise a free port, or `off`.")
@click.option(
    "--tls-cert", type=options.FILE, metavar="FILE", help="Serve TLS with this PEM certificate chain."
)
@click.option("--tls-key", type=options.FILE, metavar="FILE", help="Its private key.")
@click.option(
    "--tls-client-ca",
    type=options.FILE,
    metavar="FILE",
    help="Take only clients with a certificate from this authority.",
)
@click.option("--insecure", is_flag=True, default=None, help="Listen beyond loopback without TLS.")
@click.option(
    "--allow-twin",
    is_flag=True,
    default=None,
    help="Run switches with no endpoint in the twin, beside real ones.",
)
@click.option(
    "--twin-switch",
    type=click.Choice(["bmv2", "ovs"], case_sensitive=False),
    help="Whose queues the twin models. The default is bmv2.",
)
@click.option(
    "--shadow/--no-shadow", default=None, help="Write to no device: only watch, advise and keep the calendar."
)
@click.option("--log-format", type=click.Choice(["text", "json"]), help="The default is text.")
# For labs, where students edit rules by hand.
@click.option("--pause-file", type=click.Path(path_type=Path), hidden=True)
def command(config: str | None, pause_file: Path | None, **flags: Any) -> None:
    """Run the controller until it is stopped.

    Switches with no endpoint run in the twin, Weft's built-in model of the fabric. Controllers that share a
    PostgreSQL database elect a leader, and the others stand by.

    \b
    Examples:
      weft serve --topology examples/leaf-spine.yaml
      weft serve --shadow --config examples/shadow.yaml
      weft serve --listen 0.0.0.0:7050 --tls-cert weft.pem --tls-key weft.key
    """
    import asyncio
    import logging
    import sys
    from contextlib import AsyncExitStack, closing

    from controller.api.configuration import configure
    from controller.api.logs import start_logging
    from controller.api.open_files import raise_open_file_limit
    from controller.api.server import new_nursery, serving
    from controller.api.shutdown import stop_on_signals
    from controller.service.gc_tuning import keep_pauses_short
    from controller.service.startup import warn_if_different
    from controller.topology.reading import parse_draft
    from controller.web.server import dashboard
    from intents.home import Home
    from intents.text import read_text

    home = Home.locate()
    chosen = configure(home, config, **flags)
    start_logging(chosen.log_format, chosen.log_level)
    keep_pauses_short()
    # The writer's thread lets go of the interpreter many times in a commit. By default it would wait 5 ms
    # each time for a busy event loop to hand it back.
    sys.setswitchinterval(0.0005)
    raise_open_file_limit()
    log = logging.getLogger(__name__)
    where = chosen.server_settings(home)
    transport, has_dashboard = where.transport, chosen.dashboard.casefold() != "off"
    web_host = transport.host_of(chosen.dashboard, "--dashboard") if has_dashboard else ""
    for host in {transport.host_of(chosen.listen, "--listen"), web_host} - {""}:
        if transport.exposes_tokens(host):
            log.warning("listening on %s without TLS: tokens travel in clear", host)
    draft = None
    if chosen.topology:
        draft, notes = parse_draft(read_text(chosen.topology), chosen.default_speed, file=chosen.topology)
        for note in notes:
            log.info("%s", note)

    async def serve() -> None:
        stop = asyncio.Event()
        stop_on_signals(stop)
        settings = replace(chosen.settings(), pause_file=pause_file)
        async with AsyncExitStack() as stack:
            fabric = draft.fabric if draft else None
            running = await stack.enter_async_context(serving(fabric, where, settings, nursery))
            if web_host:
                port = int(chosen.dashboard.rpartition(":")[2])
                url = await stack.enter_async_context(
                    dashboard(running, home, web_host, port, transport.for_https())
                )
                log.info("the dashboard is at %s; `weft dashboard` prints a link that signs in", url)
            if draft and (stored := running.leader.stored_fabric()) and stored is not draft.fabric:
                await asyncio.to_thread(warn_if_different, stored, draft)
            log.info("listening on %s", running.address, extra={"fields": {"home": home.path}})
            await running.until(stop)
            log.info("stopping" if chosen.shadow else "stopping; the switches keep their rules")

    with closing(new_nursery()) as nursery:
        nursery.start_by_forking()
        asyncio.run(serve())
