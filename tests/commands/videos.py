"""Generated videos, and a camera on the loopback interface."""

import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2


def write(path, images, times=None, codec="libx264", rate=10, rotation=0, mirrored=False, **options):
    tick = Fraction(1, 1000 if times else rate)
    with av.open(Path(path), "w") as container:
        stream = container.add_stream(codec, rate, options, time_base=tick, thread_count=1)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "png": "rgb24"}.get(codec, "yuv420p")
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = round(1000 * times[index]) if times else index, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read(path):
    """The times and images of all that FFmpeg decodes, on one thread."""
    frames = []
    with av.open(Path(path)) as container:
        for packet in container.demux(video=0):
            with suppress(av.FFmpegError):
                frames += packet.decode()
    return [frame.time for frame in frames], [frame.to_ndarray(format="bgr24") for frame in frames]


@contextmanager
def camera(*connections, rate=20):
    """The address of an MJPEG camera. Each connection gets its list of images and then drops; a None stalls it."""
    waiting, over = list(connections), threading.Event()

    class Client(BaseHTTPRequestHandler):
        def do_GET(self):
            if not waiting:
                self.send_error(503)
                return
            images = waiting.pop(0)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for image in images:
                    if image is None:
                        over.wait()
                        return
                    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(1 / rate)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Client) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://user:secret@127.0.0.1:{server.server_port}/video"
        finally:
            over.set()
            server.shutdown()
