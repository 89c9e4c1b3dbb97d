"""Loopback servers for the web tools' tests, and a fence that keeps those tests on loopback."""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

import pytest

from hutch._control.cancel import Cancelled, CancelToken, using_token
from hutch._control.threads import spawn

_real_getaddrinfo = socket.getaddrinfo
_real_connect = socket.socket.connect


class Fence:
    """Answers name lookups from `names` alone, and lets Python connect only to loopback."""

    def __init__(self, monkeypatch):
        self.names = {"localhost": ["127.0.0.1"]}
        self.lookups = []
        self.breaches = []
        monkeypatch.setattr(socket, "getaddrinfo", self._getaddrinfo)
        monkeypatch.setattr(socket.socket, "connect", lambda sock, address: self._connect(sock, address))
        for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(variable)

    def _getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        host = host.decode() if isinstance(host, bytes) else host
        self.lookups.append(host)
        addresses = self.names.get(host, [host])
        return [
            answer
            for address in (addresses() if callable(addresses) else addresses)
            for answer in _real_getaddrinfo(address, port, family, type, proto, socket.AI_NUMERICHOST)
        ]

    def _connect(self, sock, address):
        if sock.family != socket.AF_UNIX and not ip_address(address[0]).is_loopback:
            self.breaches.append(address)
            raise OSError("tests stay on loopback")
        return _real_connect(sock, address)


@dataclass
class Seen:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


class Site(ThreadingHTTPServer):
    """Serves `routes`: for each path, a function of the handler. Records connections and requests."""

    def __init__(self, host="127.0.0.1", tls=None):
        super().__init__((host, 0), _Handler)
        self.host, self.port = self.server_address[:2]
        self.url = f"http://{host}:{self.port}"
        self.routes = {}
        self.seen = []
        self.connections = 0
        self.closing = threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, path, body="", content_type="text/html; charset=utf-8", status=200, **headers):
        self.routes[path] = lambda handler: handler.reply(body, content_type, status, **headers)
        return self.url + path

    def redirect(self, path, location, **headers):
        return self.add(path, status=302, Location=location, **headers)

    def hang(self, path):
        self.routes[path] = lambda handler: self.closing.wait(60)
        return self.url + path

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def __exit__(self, *exc_info):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.seen = Seen(self.command, self.path, self.headers, body)
        self.server.seen.append(self.seen)
        route = self.server.routes.get("CONNECT" if self.command == "CONNECT" else self.seen.path)
        route(self) if route else self.reply("Nothing here", status=404)

    do_POST = do_CONNECT = do_GET

    def reply(self, body, content_type="text/html; charset=utf-8", status=200, **headers):
        if isinstance(body, dict | list):
            body, content_type = json.dumps(body), "application/json"
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content_Type": content_type, "Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def tunnel(handler):
    """The `CONNECT` route of a site that acts as a proxy."""
    host, _, port = handler.path.rpartition(":")
    with socket.create_connection((host, int(port))) as remote:
        handler.send_response(200)
        handler.end_headers()
        threading.Thread(target=_copy, args=(handler.connection, remote), daemon=True).start()
        _copy(remote, handler.connection)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def assert_cancellable(call, has_started):
    """`call` would block for long, but raises `Cancelled` soon after its run is cancelled."""
    token = CancelToken()
    with using_token(token):
        future = spawn(call)
    eventually(lambda: has_started() or future.done())
    token.cancel()
    with pytest.raises(Cancelled):
        future.result(10)
