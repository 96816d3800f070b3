"""Callers other than the admin."""

import json
import urllib.error
import urllib.request
from contextlib import contextmanager
from itertools import count

from controller.web.server import dashboard
from intents.client import Client

_names = count(1)


def secret_for(weft, role, tenant="", **options):
    return weft.client.access.create_token(f"{role}-{next(_names)}", role, tenant=tenant, **options)[1]


def client_as(weft, role, tenant=""):
    return Client(home=weft.home, token=secret_for(weft, role, tenant))


@contextmanager
def dashboard_of(weft):
    """Gives its URL."""
    served = dashboard(weft.embedded.running, weft.embedded.home, "127.0.0.1", 0)
    try:
        yield weft.call(lambda _: served.__aenter__())
    finally:
        weft.call(lambda _: served.__aexit__(None, None, None))


def fetch(url, secret, tls=None):
    """The status and the text."""
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    try:
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {secret}"})
        with opener.open(request, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)["error"]
