"""`-mjpeg_port` in training."""

from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import cv2
import numpy as np

from darknet_cli.media import mjpeg
from tests.training.projects import TRAIN, write_cfg, write_squares


def test_a_client_gets_the_chart(darknet, monkeypatch):
    streams, start = [], mjpeg.StreamServer.__init__

    def start_and_watch(server, *arguments):
        start(server, *arguments)
        assert server.server_address[0] == "127.0.0.1"
        client = HTTPConnection("127.0.0.1", server.server_port, timeout=60)
        client.request("GET", "/")
        streams.append(pool.submit(client.getresponse().read))

    write_squares()
    write_cfg()
    monkeypatch.setattr(mjpeg.StreamServer, "__init__", start_and_watch)
    with ThreadPoolExecutor() as pool:
        assert "Serving the chart at http://127.0.0.1:" in darknet(*TRAIN, "-mjpeg_port", 0).err
    last = streams[0].result().rpartition(b"image/jpeg\r\n\r\n")[2]
    assert cv2.PSNR(cv2.imdecode(np.frombuffer(last, np.uint8), cv2.IMREAD_COLOR), cv2.imread("chart.png")) > 35
