"""Running a network on a video, with decoding, inference and output each in a thread of its own."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2

from darknet_cli.data.threads import prefetch
from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder, write_atomically
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.paths import locate
from darknet_cli.inference.pipeline import Output, Predictor, predict_stream
from darknet_cli.inference.preprocess import network_view
from darknet_cli.media.encoding import VideoWriter
from darknet_cli.media.video import Frame, VideoSource
from darknet_cli.progress import note
from darknet_cli.tasks.json_array import open_json_array
from darknet_cli.training.interrupts import Interrupts

if TYPE_CHECKING:
    from darknet_cli.media.mjpeg import Framing, StreamServer

_WINDOW = "Demo"
_ESCAPE = 27


@dataclass(frozen=True)
class DemoOptions:
    """Where the frames come from and where they go. The names are those of the flags."""

    video: str | None
    camera: int
    skip: int
    time_limit_sec: float
    reconnect_sec: float
    out_filename: Path | None
    prefix: str | None  # Text, as a Path would lose the slash of `frames/`.
    json_file_output: Path | None
    mjpeg_port: int
    json_port: int
    host: str
    dont_show: bool
    dontdraw_bbox: bool
    benchmark: bool


class FrameResult(NamedTuple):
    """A frame's output in three forms, each worked out only if it is wanted."""

    text: Callable[[], str]
    record: Callable[[], bytes]  # A JSON object, which starts with `record_start`.
    draw: Callable[[ImageArray], None]


def record_start(frame: Frame) -> bytes:
    return b'{\n "frame_id":%d, \n "time":%f, \n' % (frame.number, frame.time)


def play(
    predictor: Predictor[Output],
    describe: Callable[[Frame, Output], FrameResult],
    options: DemoOptions,
    context: AbstractContextManager[object] | None = None,
) -> None:
    """Until the video ends, the time is up, or the user stops it. In each case the files are finished properly.

    `describe` is called for each frame in order, in the output thread. `context` holds the caller's own files.
    """
    with Interrupts() as interrupts, ExitStack() as stack:  # In this order, as SIGTERM acts when Interrupts ends.
        with interrupts.allowed():
            name = options.camera if options.video is None else options.video
            source = stack.enter_context(closing(VideoSource(name, options.skip, options.reconnect_sec)))
        _protect_source(source.path, options)
        stack.enter_context(context or nullcontext())
        outputs = _Outputs(options, source.rate, stack)
        frames = _until_stopped(source, interrupts, options.time_limit_sec)
        decoded = ((frame, network_view(frame.bgr, predictor.channels)) for frame in frames)
        predicted = predict_stream(predictor, decoded, 1 if source.is_live else source.length)
        shown = prefetch(lambda each: outputs.put(each[0], describe(*each)), predicted, threads=1, ahead=1)
        for image in stack.enter_context(closing(shown)):
            if outputs.has_window:  # Windows belong to the main thread.
                cv2.imshow(_WINDOW, image)
                if cv2.waitKey(1) in (_ESCAPE, ord("q")):
                    break
        note(outputs.meter.summary())
    source.check()


def _protect_source(path: Path | None, options: DemoOptions) -> None:
    for output in (options.out_filename, options.json_file_output):
        if path and output and output.exists() and path.exists() and output.samefile(path):
            raise DarknetError("this is the video that is being read; choose another name for the output", output)


def _until_stopped(source: VideoSource, interrupts: Interrupts, seconds: float) -> Iterator[Frame]:
    start = time.monotonic()
    for frame in source.frames():
        if interrupts.received or 0 < seconds < time.monotonic() - start:
            return
        if frame:
            yield frame


class _FpsMeter:
    """Frames a second, from the first frame's end, so that starting up does not count."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=16)
        self._first, self._count = 0.0, 0

    def tick(self) -> str:
        self._recent.append(time.perf_counter())
        self._first, self._count = self._first or self._recent[0], self._count + 1
        recent = self._rate(len(self._recent), self._recent[0])
        return f"\nFPS:{recent:.1f} \t AVG_FPS:{self._rate(self._count, self._first):.1f}\n"

    def summary(self) -> str:
        return f"{self._count} frames at {self._rate(self._count, self._first):.1f} a second"

    def _rate(self, frames: int, since: float) -> float:
        return (frames - 1) / (self._recent[-1] - since) if frames > 1 else 0.0


class _Outputs:
    def __init__(self, options: DemoOptions, rate: Fraction | None, stack: ExitStack) -> None:
        self._options, self._stack, self.meter = options, stack, _FpsMeter()
        self._clear = "\033[H\033[J" if sys.stdout.isatty() else ""
        self._mjpeg = self._json = None
        if max(options.mjpeg_port, options.json_port) >= 0:
            from darknet_cli.media.mjpeg import JSON_ARRAY, MJPEG

            self._mjpeg = self._listen("video", options.mjpeg_port, MJPEG)
            self._json = self._listen("results", options.json_port, JSON_ARRAY)
        if options.prefix:
            prepare_folder(_frame_path(options.prefix, 1).parent)
        video, results = options.out_filename, options.json_file_output
        self._video_writer = stack.enter_context(closing(VideoWriter(video, rate))) if video else None
        self._append = stack.enter_context(open_json_array(results)) if results else None
        self.has_window = not (options.dont_show or options.benchmark or options.prefix) and _open_window(stack)

    def _listen(self, subject: str, port: int, framing: "Framing") -> "StreamServer | None":
        from darknet_cli.media.mjpeg import StreamServer

        if port < 0:
            return None
        server = self._stack.enter_context(StreamServer(self._options.host, port, framing))
        note(f"Serving the {subject} at {server.url}")
        return server

    def put(self, frame: Frame, result: FrameResult) -> ImageArray:
        if self._append or self._json:
            record = result.record()
            if self._append:
                self._append(record)
            if self._json:
                self._json.send(record)
        self._put_image(frame, result)
        text = "" if self._options.benchmark else result.text()
        print(self._clear + text + self.meter.tick(), end="", flush=True)
        return frame.bgr

    def _put_image(self, frame: Frame, result: FrameResult) -> None:
        prefix, viewers = self._options.prefix, self._mjpeg if self._mjpeg and self._mjpeg.clients else None
        if (prefix or viewers or self._video_writer or self.has_window) and not self._options.dontdraw_bbox:
            result.draw(frame.bgr)
        if self._video_writer:
            self._video_writer.write(frame.bgr, frame.time)
        if prefix or viewers:
            jpeg = cv2.imencode(".jpg", frame.bgr)[1].tobytes()
            if prefix:
                write_atomically(_frame_path(prefix, frame.number), jpeg, durable=False)
            if viewers:
                viewers.send(jpeg)


def _frame_path(prefix: str, number: int) -> Path:
    return Path(locate(f"{prefix}_{number:08d}.jpg"))


def _open_window(stack: ExitStack) -> bool:
    # Without a display, OpenCV's Qt build ends the process where its other builds raise an error.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    try:
        cv2.namedWindow(_WINDOW, cv2.WINDOW_NORMAL)
    except cv2.error:
        note("This OpenCV has no windows. -mjpeg_port 8090 shows the video in a browser.")
        return False
    stack.callback(cv2.destroyAllWindows)
    return True
