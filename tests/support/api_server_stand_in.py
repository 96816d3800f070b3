"""A Kubernetes API server on loopback, for what a real one answers only under load or behind a proxy."""

import json
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class StandInApiServer(ThreadingHTTPServer):
    """It lists `objects`, by plural. `answers[verb]` are given first, each a status, headers and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = defaultdict(list)
        self.answers = defaultdict(list)
        self.calls = Counter()
        self.versions, self.tokens = [], []
        self.connections = set()
        self.tls = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.socket.close()

    def get_request(self):
        connection, address = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection, address

    def handle_error(self, *_):
        """Clients hang up on purpose."""

    def kubeconfig(self, **user):
        return {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": user}],
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        finally:
            self.server.connections.remove(self)

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        query = parse_qs(url.query)
        verb = "watch" if "watch" in query else "get" if "/namespaces/" in url.path else "list"
        server.calls[verb] += 1
        server.tokens.append(self.headers.get("Authorization", "").removeprefix("Bearer "))
        server.versions += query.get("resourceVersion", ())
        if server.answers[verb]:
            self._answer(*server.answers[verb].pop(0))
        elif verb == "list":
            items = server.objects[url.path.rpartition("/")[2]]
            self._answer(200, {}, json.dumps({"metadata": {"resourceVersion": "1"}, "items": items}))
        elif verb == "get":
            status = {"code": 404, "details": {"name": url.path.rpartition("/")[2]}}
            self._answer(404, {}, json.dumps(status))
        else:
            self._answer(200, {}, "")

    def _answer(self, status, headers, text):
        self.send_response(status)
        for name, value in ({"Content-Length": len(text.encode())} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
