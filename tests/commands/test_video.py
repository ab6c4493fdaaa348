"""Video that is damaged, interrupted, turned or oddly timed, in and out of `demo`."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from darknet_cli.media import decoding
from darknet_cli.media.mjpeg import MJPEG, StreamServer
from darknet_cli.media.video import VideoSource
from tests.commands import squares, videos

# PyAV warns of unused options on the user's terminal.
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::DeprecationWarning:darknet_cli")

RED, GREEN = (squares.scene((colour, 1, 0)) for colour in (squares.RED, squares.GREEN))


@pytest.fixture
def demo(darknet):
    def run(video, *flags, status=0):
        arguments = "detector", "demo", *squares.detector(), video, "-dont_show", "-json_file_output", "out.json"
        outcome = darknet(*arguments, *flags, status=status)
        return json.loads(Path("out.json").read_text()), outcome.err

    return run


def noise(count):
    return list(np.random.default_rng(0).integers(0, 60, (count, 64, 64, 3), np.uint8))


def names(records):
    return [each["name"] for record in records for each in record["objects"]]


@pytest.mark.parametrize("ending", [[], [None]], ids=["drops", "stalls"])
def test_a_camera_is_reconnected_until_it_stays_away(demo, monkeypatch, ending):
    monkeypatch.setattr(decoding, "STALL_SEC", 1.0)
    with videos.camera([RED] * 5 + ending, [GREEN] * 5) as address:
        records, err = demo(address, "-reconnect_sec", "0.5", status=1)
    assert set(names(records)) == {"red", "green"}
    assert records[-1]["frame_id"] == 10
    assert records[-1]["time"] > len(ending) * decoding.STALL_SEC
    assert "not back within 0.5 seconds" in err
    assert "secret" not in err


def test_a_slow_camera_is_saved_at_its_own_pace(demo):
    with videos.camera([RED] * 8, rate=10) as address:
        records, _ = demo(address, "-reconnect_sec", "0", "-out_filename", "out.mp4", status=1)
    times, _ = videos.read("out.mp4")
    assert np.diff(times) == pytest.approx(np.diff([record["time"] for record in records]), abs=1e-3)
    assert records[-1]["time"] > 7 / 25 + 0.1  # What the 25 frames a second that FFmpeg assumes would give.


def test_a_local_camera_gives_its_newest_frame(monkeypatch):
    class Camera:
        shots = iter([RED] * 50)
        isOpened = staticmethod(lambda: True)
        release = staticmethod(lambda: None)

        def read(self):
            return True, next(self.shots, None)

    monkeypatch.setattr(cv2, "VideoCapture", lambda _: Camera())
    source = VideoSource(0, reconnect_sec=0)
    source._reader.join()
    assert [frame.number for frame in source.frames()] == [50]


def piped(data):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=(data,), daemon=True).start()
    return "pipe"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO")
@pytest.mark.parametrize("name, codec", [("in.ts", "libx264"), ("in.h264", "libx264"), ("in.mjpeg", "mjpeg")])
def test_a_pipe_gives_every_frame_at_the_video_s_own_times(demo, name, codec):
    records, _ = demo(piped(Path(videos.write(name, noise(200), codec=codec, rate=25)).read_bytes()))
    assert [record["frame_id"] for record in records] == list(range(1, 201))
    assert [record["time"] for record in records] == pytest.approx(np.arange(200) / 25, abs=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a FIFO")
def test_damage_in_a_pipe_is_an_error(demo):
    data = Path(videos.write("in.ts", noise(200), g="10")).read_bytes()
    middle = len(data) // 2 // 188 * 188  # Whole packets of the transport stream go missing.
    records, err = demo(piped(data[:middle] + data[middle + 188 * 100 :]), status=1)
    assert 150 < len(records) < 200
    assert "damaged or cut off" in err


@pytest.mark.parametrize("name", ["100%d.mp4", "pipe:0.mp4", "12:30 %03d.mkv"])
def test_a_file_s_name_is_no_address_or_pattern(demo, name):
    if ":" in name and sys.platform == "win32":
        pytest.skip("Windows allows no colon in a name")
    demo(videos.write("in.mp4", [RED, GREEN]), "-out_filename", name, "-dontdraw_bbox")
    assert names(demo(name)[0]) == ["red", "green"]


def test_a_pattern_is_a_sequence_of_images(demo):
    for number, image in enumerate([RED, GREEN, RED], 1):
        cv2.imwrite(f"{number:03d}.png", image)
    assert names(demo("%03d.png")[0]) == ["red", "green", "red"]


@pytest.mark.parametrize("name", ["in.avi", "in.mkv"])
def test_metadata_need_not_be_utf_8(demo, name):
    data = Path(videos.write(name, [RED, GREEN])).read_bytes()
    assert b"Lavf" in data  # The muxer's name, in the `encoder` tag.
    Path(name).write_bytes(data.replace(b"Lavf", b"L\xe4\xff\xfe"))
    assert names(demo(name)[0]) == ["red", "green"]


@pytest.mark.parametrize("name, codec", [("in.mp4", "libx264"), ("in.mkv", "libx264"), ("in.avi", "mjpeg")])
@pytest.mark.parametrize("damage", ["zeroed", "cut off"])
def test_a_damaged_video_gives_all_that_decodes_and_counts_the_rest(demo, name, codec, damage):
    data = bytearray(Path(videos.write(name, noise(200), codec=codec, g="10")).read_bytes())
    middle, span = len(data) // 2, len(data) // 50
    if damage == "zeroed":
        data[middle : middle + span] = bytes(span)
    elif name == "in.mp4":  # Only with its index in front does half an MP4 open.
        with av.open(name) as whole, av.open("front.mp4", "w", container_options={"movflags": "faststart"}) as front:
            stream = front.add_stream_from_template(whole.streams.video[0])
            for packet in filter(lambda packet: packet.size, whole.demux(video=0)):
                packet.stream = stream
                front.mux(packet)
        data = Path("front.mp4").read_bytes()
    Path(name).write_bytes(data if damage == "zeroed" else data[:middle])
    decodable = len(videos.read(name)[0])
    records, err = demo(name, status=1)
    assert 80 < len(records) == decodable < 200
    assert f"{200 - decodable} frames could not be decoded" in err
    if (name, damage) == ("in.mp4", "zeroed"):
        assert records[-1]["frame_id"] == 200


@pytest.mark.parametrize("name", ["in.mp4", "in.avi", "in.ts", "in.h264"])
def test_reordered_frames_are_timed_in_order(demo, name):
    records, _ = demo(videos.write(name, [np.roll(RED, step, 0) for step in range(20)], bf="3"))
    assert [record["time"] for record in records] == pytest.approx(np.arange(20) / 10, abs=1e-3)


@pytest.mark.parametrize("name, codec", [("out.mp4", "h264"), ("out.mkv", "h264"), ("out.webm", "vp8")])
def test_a_saved_video_keeps_uneven_timing_and_its_colours(demo, name, codec):
    times, image = [0, 0.1, 0.15, 0.9, 1.0, 1.033], np.full((63, 65, 3), (40, 160, 220), np.uint8)
    records, _ = demo(videos.write("in.mov", [image] * 6, times, "png"), "-out_filename", name, "-dontdraw_bbox")
    saved, images = videos.read(name)
    assert [record["time"] for record in records] == pytest.approx(times)
    assert saved == pytest.approx(times)
    assert np.abs(images[-1][:63, :65].astype(int) - image).max() <= 4
    with av.open(name) as container:
        decoder = container.streams.video[0].codec_context
        assert (decoder.name, decoder.pix_fmt) == (codec, "yuv420p")


@pytest.mark.parametrize("turns, mirrored", [(1, False), (2, False), (3, False), (0, True), (1, True)])
def test_a_phone_video_is_upright(tmp_path, turns, mirrored):
    stored = squares.scene((0, 1, 0), size=(64, 48))
    source = VideoSource(
        videos.write(tmp_path / "in.mov", [stored], codec="png", rotation=90 * turns, mirrored=mirrored)
    )
    (frame,) = filter(None, source.frames())
    assert np.array_equal(frame.bgr, np.rot90(stored, turns)[:, :: -1 if mirrored else 1])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["out.mp4", "out.avi"])
def test_a_full_disk_is_an_error(demo, name):
    Path(name).symlink_to("/dev/full")
    _, err = demo(videos.write("in.mp4", noise(3)), "-out_filename", name, status=1)
    assert f"{name}: cannot write the video: No space left" in err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("ending, most_lost", [("SIGKILL", 7), ("SIGTERM", 0)])
def test_a_saved_video_plays_after_a_signal(darknet, ending, most_lost):
    command = [sys.executable, "-m", "darknet_cli", "detector", "demo", *squares.detector(), "-dont_show"]
    command += [videos.write("in.avi", [RED] * 3000, codec="mjpeg"), "-ext_output", "-out_filename", "out.mp4"]
    with subprocess.Popen([*command, "-json_file_output", "out.json"], stdout=subprocess.PIPE) as process:
        process.stdout.read(5000)  # It cannot reach the end while nobody empties its standard output.
        process.send_signal(getattr(signal, ending))
        process.communicate()
    text = Path("out.json").read_text()
    done = len(re.findall("frame_id", text))
    assert 30 < done - most_lost <= len(videos.read("out.mp4")[0]) < 3000
    assert text.endswith("]") == (ending == "SIGTERM")


def test_a_client_that_resets_prints_nothing(capfd):
    with StreamServer("127.0.0.1", 0, MJPEG) as server:
        for request in (b"GET / HT", b"GET / HTTP/1.1\r\n\r\n"):
            with socket.create_connection(("127.0.0.1", server.server_port)) as client:
                client.sendall(request)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with socket.create_connection(("127.0.0.1", server.server_port)) as client:  # Accepted after the other two.
            client.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert client.recv(12) == b"HTTP/1.0 200"
    assert not capfd.readouterr().err


def test_only_video_imports_pyav():
    code = "import sys, darknet_cli.api, darknet_cli.cli.presets, darknet_cli.tasks.detector.test"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'av' not in sys.modules"], check=True)
