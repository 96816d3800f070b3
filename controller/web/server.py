"""Serves the dashboard beside a running controller."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from controller.api.server import RunningServer
from controller.web.app import application
from intents.errors import WeftError
from intents.home import Home


@asynccontextmanager
async def dashboard(
    running: RunningServer, home: Home, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Gives its URL, which is also kept in the home. A socket there reaches it from outside a lab."""
    runner = web.AppRunner(application(running), access_log=None, shutdown_timeout=1)
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host.strip("[]"), port, ssl_context=tls).start()
        except OSError as error:
            raise WeftError(f"the dashboard cannot listen on {host}:{port}: {error.strerror}") from None
        url = f"{'https' if tls else 'http'}://{host}:{runner.addresses[0][1]}/"
        if address := stack.enter_context(home.socket_address(home.dashboard_socket)):
            stack.callback(home.dashboard_socket.unlink, missing_ok=True)
            await web.UnixSite(runner, address.removeprefix("unix:")).start()
        stack.callback(home.dashboard_file.unlink, missing_ok=True)
        home.write_dashboard(url)
        yield url
