"""MJPEG and JSON streaming: an HTTP server that sends a video's frames or results to each client."""

import socket
import threading
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from darknet_cli.errors import DarknetError


class Framing(NamedTuple):
    content_type: str
    opening: bytes
    separator: bytes
    closing: bytes
    backlog: int  # A client that falls further behind loses the oldest items. It never holds the video up.


_PART = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n"
MJPEG = Framing("multipart/x-mixed-replace; boundary=frame", _PART, b"\r\n" + _PART, b"\r\n--frame--\r\n", 1)
JSON_ARRAY = Framing("application/json", b"[\n", b", \n", b"\n]", 1000)


class StreamServer(ThreadingHTTPServer):
    """Serves from its creation until it is closed."""

    daemon_threads = False  # Closing waits for each client to get the end of its stream.

    def __init__(self, host: str, port: int, framing: Framing) -> None:
        self.framing = framing
        self.clients: dict[object, deque[bytes]] = {}
        self.changed = threading.Condition()
        self.closed = False
        self._serving = threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Client)
        except OSError as error:
            raise DarknetError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/"
        self._serving.start()

    def send(self, item: bytes) -> None:
        with self.changed:
            for waiting in self.clients.values():
                waiting.append(item)
            self.changed.notify_all()

    def server_close(self) -> None:
        if self._serving.is_alive():
            self.shutdown()
        with self.changed:
            self.closed = True
            self.changed.notify_all()
        super().server_close()


class _Client(BaseHTTPRequestHandler):
    server: StreamServer
    timeout = 5

    def handle(self) -> None:
        with suppress(OSError):  # The client has left, at any stage of its request.
            super().handle()

    def do_GET(self) -> None:
        # A web page can point its own host name at 127.0.0.1 to read a camera that was meant for this machine only.
        asked_for = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
        if _is_loopback(str(self.server.server_address[0])) and not _is_loopback(asked_for):
            self.send_error(HTTPStatus.FORBIDDEN, "Use localhost, or start darknet with -host")
            return
        with self.server.changed:
            self.server.clients[self] = deque(maxlen=self.server.framing.backlog)
        try:
            self._stream(self.server.framing)
        finally:
            with self.server.changed:
                del self.server.clients[self]

    def _stream(self, framing: Framing) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", framing.content_type)
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(framing.opening)
        separator = b""
        while item := self._next_item():
            self.wfile.write(separator + item)
            separator = framing.separator
        self.wfile.write(framing.closing)

    def _next_item(self) -> bytes | None:
        with self.server.changed:
            waiting = self.server.clients[self]
            self.server.changed.wait_for(lambda: waiting or self.server.closed)
            return waiting.popleft() if waiting else None

    def log_message(self, format: str, *args: Any) -> None:
        """Log no requests."""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
