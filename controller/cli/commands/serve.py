"""`weft serve`: run the controller."""

from __future__ import annotations

import click

from intents.units import parse_rate


@click.command("serve")
@click.option("--topology", metavar="FILE", help="The fabric. Needed the first time; then it is stored.")
@click.option("--default-speed", type=parse_rate, metavar="RATE", help="For links that have no speed.")
@click.option("--database", metavar="URL", help="The default is a SQLite file in WEFT_HOME.")
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:0", help="The default is a free port.")
@click.option(
    "--allow-twin", is_flag=True, help="Run switches with no endpoint in the twin, beside real ones."
)
def command(
    topology: str | None, default_speed: int | None, database: str | None, listen: str, allow_twin: bool
) -> None:
    """Run the controller until it is stopped.

    Switches with no endpoint run in the twin, Weft's built-in model of the fabric.
    """
    import asyncio
    import logging
    import signal

    from controller.api.server import ServerSettings, serving
    from controller.service.settings import Settings
    from controller.topology.reading import read_topology
    from intents.home import Home

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")
    log = logging.getLogger("controller")
    log.setLevel(logging.INFO)
    fabric, notes = read_topology(topology, default_speed) if topology else (None, ())
    for note in notes:
        log.info("%s", note)

    async def serve() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        where = ServerSettings(home=Home.locate(), database=database, listen=listen)
        async with serving(fabric, where, Settings(allow_twin=allow_twin)) as running:
            log.info("serving at %s, enforced by the %s", running.address, running.controller.enforced_by)
            await running.until(stop)

    asyncio.run(serve())
