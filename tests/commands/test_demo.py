import json
import re
import signal
import subprocess
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np
import pytest

from darknet_cli.media.mjpeg import JSON_ARRAY, StreamServer
from tests.commands import squares, videos

FRAMES = 12


def decode(path):
    return videos.read(path)[1]


def film(path, count):
    scenes = (squares.scene((index % 3, index % 4, index // 4 % 4)) for index in range(count))
    images = [cv2.resize(scene, (160, 96), interpolation=cv2.INTER_NEAREST) for scene in scenes]
    return videos.write(path, images, codec="mjpeg")


@pytest.fixture
def demo(darknet):
    return "detector", "demo", *squares.detector(), film("in.avi", FRAMES), "-dont_show"


def test_frames_give_the_boxes_of_detector_test(darknet, demo):
    out = darknet(*demo, "-json_file_output", "demo.json", "-ext_output").out
    stills = [squares.save(f"{index}.png", frame) for index, frame in enumerate(decode("in.avi"))]
    darknet("detector", "test", *squares.detector(), *stills, "-out", "test.json")
    from_video, from_stills = (json.loads(Path(name).read_text()) for name in ("demo.json", "test.json"))
    assert [[each["class_id"] for each in frame["objects"]] for frame in from_video] == [[n % 3] for n in range(FRAMES)]
    assert from_video == [
        {"frame_id": each["frame_id"], "time": index / 10, "objects": each["objects"]}
        for index, each in enumerate(from_stills)
    ]
    assert re.match(r"Objects:\n\nred: 9\d% \t\(left_x:    0   top_y:    0   width:   40   height:   24\)\n\nFPS:", out)


@pytest.mark.parametrize("name", ["new/out.mp4", "out.avi"])
def test_saves_the_annotated_video_and_frames(darknet, demo, name):
    darknet(*demo, "-out_filename", name, "-prefix", "frames/f", "-s", "2")
    times, frames = videos.read(name)
    assert np.diff(times) == pytest.approx([0.3] * 3)
    assert frames[0][..., 1].max() > 150  # Only the drawing is green.
    assert sorted(path.name for path in Path("frames").iterdir()) == [f"f_{n:08d}.jpg" for n in (1, 4, 7, 10)]


def test_a_prefix_may_be_a_folder(darknet, demo):
    darknet(*demo, "-prefix", "frames/")
    assert len(list(Path("frames").glob("_*.jpg"))) == FRAMES


def test_benchmark_prints_only_the_rate(darknet, demo):
    outcome = darknet(*demo, "-benchmark")
    assert outcome.out.count("AVG_FPS:") == FRAMES
    assert "Objects" not in outcome.out


def test_refusals(darknet, demo):
    assert "being read" in darknet(*demo, "-out_filename", "./in.avi", status=1).err
    assert len(decode("in.avi")) == FRAMES
    assert "cannot write this video" in darknet(*demo, "-out_filename", "out.nothing", status=1).err
    assert "gone.mp4: no such file" in darknet(*demo[:5], "gone.mp4", status=1).err
    assert "not a video" in darknet(*demo[:5], "net.weights", status=1).err
    squares.write_lines("list.txt", ["photos/street.jpg"] * 100)
    assert "not a video" in darknet(*demo[:5], "list.txt", status=1).err
    with StreamServer("127.0.0.1", 0, JSON_ARRAY) as taken:
        assert "cannot listen" in darknet(*demo, "-json_port", taken.server_port, status=1).err


def test_classifier_demo(darknet):
    flags = "-t", "1", "-json_file_output", "out.json", "-out_filename", "out.avi", "-dont_show"
    out = darknet("classifier", "demo", *squares.classifier(), film("in.avi", 3), *flags).out
    assert re.findall(r"\d\d\.\d%: (\w+)", out) == squares.NAMES
    assert [frame["classes"][0]["name"] for frame in json.loads(Path("out.json").read_text())] == squares.NAMES
    assert decode("out.avi")[0][:14].min(axis=2).max() > 150  # White text.


def test_ports_stream_until_ctrl_c_and_the_files_are_whole(darknet):
    command = [sys.executable, "-m", "darknet_cli", "detector", "demo"]
    command += [*squares.detector(), film("in.avi", 3000), "-dont_show", "-ext_output", "-mjpeg_port", "0"]
    command += ["-json_port", "0", "-out_filename", "out.mp4", "-json_file_output", "out.json"]
    # The demo cannot reach the end while nobody empties its standard output.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            announced = (re.search(r"http://(127\.0\.0\.1):(\d+)/", line) for line in process.stderr)
            images, results = (get(*next(filter(None, announced)).groups()) for _ in range(2))
            process.stdout.read(80_000)
            process.send_signal(signal.SIGINT)
            threading.Thread(target=process.stdout.read).start()
            parts, streamed = images.read().split(b"\r\n\r\n"), json.load(results)
            assert process.wait(60) == 130
        finally:
            process.kill()
    saved = json.loads(Path("out.json").read_text())
    assert 0 < len(saved) == len(decode("out.mp4")) < 3000
    assert streamed[-1] == saved[-1]
    assert images.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=frame"
    assert cv2.imdecode(np.frombuffer(parts[1], np.uint8), cv2.IMREAD_COLOR).shape == (96, 160, 3)


def get(host, port, **headers):
    connection = HTTPConnection(host, int(port), timeout=60)
    connection.request("GET", "/", headers=headers)
    return connection.getresponse()


def test_a_loopback_port_answers_only_to_loopback_names():
    with StreamServer("127.0.0.1", 0, JSON_ARRAY) as server:
        assert get("127.0.0.1", server.server_port, Host="pages.example:8090").status == 403
        assert get("127.0.0.1", server.server_port, Host="localhost:8090").status == 200
