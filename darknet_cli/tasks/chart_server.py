"""`-mjpeg_port` in training: the chart as an MJPEG stream, for a browser."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from darknet_cli.formats.images import decode_image, encode_image
from darknet_cli.media.text import render
from darknet_cli.progress import note
from darknet_cli.ranks import ranks

_REPEAT_SECONDS = 0.5  # The chart changes seldom, so it is repeated for the clients that have joined since.


@contextmanager
def serve_chart(host: str, port: int) -> Iterator[Callable[[bytes], None] | None]:
    """Yields the function that takes each new chart as a PNG file, or None where nothing is served."""
    if port < 0 or not ranks().is_root:
        yield None
        return
    from darknet_cli.media.mjpeg import MJPEG, StreamServer

    latest, stopped = encode_image(~render("Waiting for the first chart", 32)[..., None]), threading.Event()

    def publish(png: bytes) -> None:
        nonlocal latest
        latest = encode_image(decode_image(png, "chart.png"))

    def repeat() -> None:
        while not stopped.wait(_REPEAT_SECONDS):
            server.send(latest)
        server.send(latest)

    with StreamServer(host, port, MJPEG) as server:
        note(f"Serving the chart at {server.url}")
        repeater = threading.Thread(target=repeat, daemon=True)
        repeater.start()
        try:
            yield publish
        finally:
            stopped.set()
            repeater.join()
