"""`darknet download`, against a server on the loopback address."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from darknet_cli.tasks.download import PUBLISHED
from darknet_cli.tasks.hub import EXAMPLES

NAME = "yolov4-tiny.conv.29"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        server.ranges.append(asked)
        start = int(asked[6:-1]) if asked and server.honours_ranges else 0
        if self.path == f"/moved/{NAME}":
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<!DOCTYPE html><html>The home page</html>")
            return
        if self.path != f"/{NAME}" or start >= len(server.content):
            self.send_error(416 if start else 404)
            return
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(server.content) - 1}/{len(server.content)}")
        self.send_header("Content-Length", len(server.content) - start)
        self.end_headers()
        self.wfile.write(server.content[start : server.stops_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(darknet, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    header = np.array([0, 2, 5, 0, 0], "<i4").tobytes()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = header + np.arange(4_947_424, dtype="<f4").tobytes()
        server.ranges, server.stops_at, server.honours_ranges = [], None, True
        mirror = f"http://127.0.0.1:{server.server_port}"
        server.fetch = lambda name=NAME, status=0: darknet("download", name, "-mirror", mirror, status=status)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_interrupted_download_goes_on(server, honours_ranges):
    server.stops_at, server.honours_ranges = 3_000_000, honours_ranges
    assert "Run the command again" in server.fetch(status=1).err
    assert not Path(NAME).exists()
    server.stops_at = None
    server.fetch()
    assert Path(NAME).read_bytes() == server.content
    assert "there already" in server.fetch().err
    assert server.ranges == [None, "bytes=3000000-"]


def test_a_part_that_is_whole_only_takes_its_name(server):
    Path(f"{NAME}.part").write_bytes(server.content)
    server.fetch()
    assert [path.name for path in Path().iterdir()] == [NAME]


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda _: b"<html>Too many requests</html>", "a web page"), (lambda whole: whole[:-400], "needs 19,789,716")],
    ids=["page", "size"],
)
def test_the_wrong_file_is_not_kept(server, change, message):
    server.content = change(server.content)
    assert message in server.fetch(status=1).err
    assert not list(Path().iterdir())


@pytest.mark.parametrize("first", ["gone", "moved"])
def test_the_second_address_serves_when_the_first_fails(server, darknet, monkeypatch, first):
    host = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(PUBLISHED, NAME, PUBLISHED[NAME]._replace(folders=(f"{host}/{first}", host)))
    server.stops_at = 1000
    failure = darknet("download", NAME, status=1).err
    assert all(each in failure for each in (f"{host}/{first}/{NAME}: ", f"{host}/{NAME}: ", "-mirror URL"))
    server.stops_at = None
    darknet("download", NAME)
    assert [path.name for path in Path().iterdir()] == [NAME]
    assert Path(NAME).read_bytes() == server.content
    assert server.ranges[-1] == "bytes=1000-"


def test_refusals(server):
    assert "404" in server.fetch("yolov3-tiny", status=1).err
    assert "choose from" in server.fetch("yolov99", status=1).err
    Path(NAME).write_text("my own file")
    assert "Move this file away" in server.fetch(status=1).err
    assert Path(NAME).read_text() == "my own file"


def test_every_listed_file_has_its_cfg(darknet):
    assert [line.split()[0] for line in darknet("download").out.splitlines()] == [*PUBLISHED, *EXAMPLES]
    assert all(each.cfg.is_file() for each in PUBLISHED.values())
