"""The HTTP routes. A token travels in a header, never in a cookie, so no other site can use it."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import grpc
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from controller.api.server import RunningServer
from controller.api.servicers.fabric import FabricServicer
from controller.service.access.callers import Caller, Role
from controller.store import StoreError
from controller.web import (
    calendar_page,
    fabric_pages,
    intent_lists,
    intent_pages,
    metrics,
    plan_page,
    usage_page,
)
from controller.web.alerts_page import alerts_page
from controller.web.capacity_page import capacity_page
from controller.web.matrix_page import matrix_csv, matrix_page
from controller.web.request_context import Json, Visit
from intents.client.errors import ApiError, PermissionDenied, Unavailable
from intents.errors import InputError, WeftError

STATIC = Path(__file__).with_name("static")

PAGES: dict[str, Callable[[Visit], Awaitable[Json]]] = {
    "summary": fabric_pages.summary,
    "fabric": fabric_pages.fabric_page,
    "node": fabric_pages.node_page,
    "search": fabric_pages.search_page,
    "matrix": matrix_page,
    "capacity": capacity_page,
    "alerts": alerts_page,
    "intents": intent_lists.intents_page,
    "intent": intent_pages.intent_page,
    "calendar": calendar_page.calendar_page,
    "usage": usage_page.usage_page,
    "plan": plan_page.plan_page,
}
EXPORTS: dict[str, Callable[[Visit], Awaitable[str]]] = {
    "matrix.csv": matrix_csv,
    "intents.csv": intent_lists.intents_csv,
    "usage-by-tenant.csv": usage_page.tenants_csv,
    "usage-by-intent.csv": usage_page.intents_csv,
}

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_STATUSES = {
    grpc.StatusCode.UNAUTHENTICATED: 401,
    grpc.StatusCode.PERMISSION_DENIED: 403,
    grpc.StatusCode.NOT_FOUND: 404,
    grpc.StatusCode.RESOURCE_EXHAUSTED: 429,
    grpc.StatusCode.UNAVAILABLE: 503,
}


def application(running: RunningServer) -> web.Application:
    def caller_of(request: web.Request) -> Caller:
        return running.authenticator.admit(request.headers.get("Authorization", ""), Role.VIEWER)

    async def visit(request: web.Request, caller: Caller) -> Visit:
        return Visit((await running.leader.servicer(FabricServicer)).controller, caller, request.query)

    async def page(name: str, request: web.Request) -> web.Response:
        document = await PAGES[name](await visit(request, caller_of(request)))
        return web.json_response(document, dumps=partial(json.dumps, allow_nan=False))

    async def export(name: str, request: web.Request) -> web.Response:
        return web.Response(
            text=await EXPORTS[name](await visit(request, caller_of(request))), content_type="text/csv"
        )

    async def scrape(request: web.Request) -> web.Response:
        if (caller := caller_of(request)).role is Role.TENANT:
            raise PermissionDenied("WRONG_TENANT", "metrics cover every tenant; use a viewer's token")
        try:
            leader = await visit(request, caller)
        except Unavailable:
            leader = None
        return web.Response(
            body=await metrics.exposition(leader, running.leader.standby),
            headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4},
        )

    async def index(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / "index.html")

    app = web.Application(middlewares=[_errors])
    app.add_routes(web.get(f"/data/{name}", partial(page, name)) for name in PAGES)
    app.add_routes(web.get(f"/data/{name}", partial(export, name)) for name in EXPORTS)
    app.add_routes([web.get("/", index), web.get("/metrics", scrape), web.static("/static", STATIC)])
    app.on_response_prepare.append(_harden)
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except WeftError as error:
        status = 400 if isinstance(error, InputError) else 503 if isinstance(error, StoreError) else 409
        if isinstance(error, ApiError):
            status = _STATUSES.get(error.code, status)
        return web.json_response({"error": str(error)}, status=status)


async def _harden(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
