"""One connection to a video: a file or stream through PyAV (FFmpeg), or a local camera through OpenCV."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.logging
import cv2
import numpy as np
from av.format import Flags
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray, as_image

STALL_SEC = 10.0  # A stream that sends nothing for so long has dropped.
_NOT_A_VIDEO = "this is not a video that FFmpeg can decode"

# A demuxer that steps over damage says so only in FFmpeg's log, which is switched on for that but not printed.
av.logging.set_level(av.logging.get_level() or av.logging.ERROR)
av.logging.set_skip_repeated(False)
logging.getLogger("libav").addHandler(logging.NullHandler())


class Decoded(NamedTuple):
    skipped: int  # Frames just before this one that could not be decoded.
    time: float  # In seconds, from any origin.
    bgr: Callable[[], ImageArray]  # Converting is put off, as many frames are never used.


class Decoder(ABC):
    """Opening raises a `DarknetError`. After that, a failure only ends `frames`."""

    is_live = True  # Frames come in their own time, so none is held back for a batch.
    can_wait = False  # For a slow reader, as a recording or a pipe can, and a camera cannot.
    length = 0  # In frames, if it is known.
    rate: Fraction | None = None
    lost = 0  # How many of a recording's frames could not be given. It is complete once `frames` has ended.

    @abstractmethod
    def frames(self) -> Iterator[Decoded]: ...

    @abstractmethod
    def close(self) -> None: ...


class CameraDecoder(Decoder):
    """OpenCV numbers the cameras on every system, where FFmpeg needs a device's name."""

    def __init__(self, index: int) -> None:
        self._capture = cv2.VideoCapture(index)
        if not self._capture.isOpened():
            raise DarknetError("it cannot be opened. Choose another with -c N, or name a video file")

    def frames(self) -> Iterator[Decoded]:
        while (image := self._capture.read()[1]) is not None:
            yield Decoded(0, time.monotonic(), partial(as_image, image))

    def close(self) -> None:
        self._capture.release()


class FfmpegDecoder(Decoder):
    def __init__(self, source: Path | str) -> None:
        """Text is an address."""
        is_remote = isinstance(source, str)
        is_device = isinstance(source, Path) and source.is_char_device()
        is_pipe = isinstance(source, Path) and source.exists() and not (source.is_file() or is_device)
        if isinstance(source, Path) and not source.exists():
            source = str(source.absolute())  # Only as text is `frames/%04d.jpg` a sequence of images.
        # Over UDP, RTSP loses packets whenever we are busy. Probing for the rate would hold a camera up for seconds.
        options = {"rtsp_flags": "prefer_tcp", "fpsprobesize": "0"} if is_remote else {}
        try:
            self._container = av.open(source, "r", options=options, timeout=STALL_SEC if is_remote else None)
        except av.FFmpegError as error:
            raise DarknetError(_why_not(error, is_remote)) from None
        stream = self._container.streams.best("video")
        is_text = self._container.format.name == "tty"  # FFmpeg would render a list of images as a terminal's screen.
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None or is_text:
            self.close()
            raise DarknetError(_NOT_A_VIDEO)
        self._stream, self._reformatter = stream, VideoReformatter()
        seconds = (self._container.duration or 0) / av.time_base
        self.is_live = not seconds and (not self._container.size if is_remote else is_device or is_pipe)
        self.can_wait = is_pipe or not self.is_live
        # FFmpeg takes a stream of plain JPEGs, as many cameras send, for 25 frames a second.
        container = self._container.format
        is_untimed = bool(container.flags & Flags.no_timestamps.value) or "pipe" in container.name
        self._by_clock = is_untimed and not self.can_wait
        rate = stream.guessed_rate or stream.average_rate
        self.rate = Fraction(rate.num, rate.den) if rate and not self._by_clock else None
        self.length = stream.frames or round(seconds * (self.rate or 0))
        # Each frame thread delays the output by a frame.
        stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        self._is_damaged = False

    def frames(self) -> Iterator[Decoded]:
        step = float(1 / (self.rate or 25))
        count, skipped, seconds, matrix = 0, 0, -step, None
        for packet in self._packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self.lost, skipped = self.lost + 1, skipped + 1
                continue
            for frame in frames:
                matrix = matrix or _display_matrix(frame)
                stamp = self._timestamp(frame)
                seconds = seconds + step if stamp is None else stamp
                yield Decoded(skipped, seconds, partial(self._to_bgr, frame, matrix))
                count, skipped = count + 1, 0
        if self.lost or self._is_damaged:
            self.lost = max(self.length - count if self.length else 1, self.lost)

    def close(self) -> None:
        self._container.close()

    def _packets(self) -> Iterator["av.Packet[av.VideoStream] | None"]:
        """The last is empty or None, and flushes the decoder. Sets `_is_damaged`."""
        stream, count, end = self._stream, 0, 0
        with av.logging.Capture() as log:
            try:
                for packet in self._container.demux(stream):
                    self._is_damaged |= any(name == self._container.format.name for _, name, _ in log)
                    self._is_damaged |= packet.is_corrupt
                    log.clear()
                    is_cut = packet.is_corrupt and (packet.pos or 0) + packet.size == self._container.size
                    if is_cut and stream.codec_context.has_b_frames:
                        continue  # Its error would end the flush, and lose the frames that wait to be reordered.
                    count += packet.size > 0
                    end = max(end, (packet.pts or packet.dts or 0) + (packet.duration or 0))
                    yield packet
            except av.FFmpegError:
                self._is_damaged = True
                yield None
        # An edit list or an AVI's empty chunks leave frames out too, but then the video still lasts as long as it says.
        if count < stream.frames and self.rate and stream.time_base:
            shortfall = ((stream.start_time or 0) + (stream.duration or 0) - end) * stream.time_base
            self._is_damaged |= shortfall * self.rate > 1

    def _timestamp(self, frame: av.VideoFrame) -> float | None:
        if self._by_clock:
            return time.monotonic()
        ticks = frame.dts if self._container.format.name == "avi" else frame.pts  # AVI stores only the decoding order.
        return None if ticks is None or not self._stream.time_base else float(ticks * self._stream.time_base)

    def _to_bgr(self, frame: av.VideoFrame, matrix: list[int]) -> ImageArray:
        """Upright, as a player shows it: phones store the sensor's image with a display matrix."""
        image: NDArray[Any] = self._reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        a, b, _, c, d, *_ = matrix
        if abs(b) > abs(a):
            image, a, d = cv2.transpose(image), c, b
        if a < 0 or d < 0:
            image = cv2.flip(image, -1 if a < 0 and d < 0 else int(a < 0))
        return np.ascontiguousarray(image, np.uint8)


def _display_matrix(frame: av.VideoFrame) -> list[int]:
    data = frame.side_data.get("DISPLAYMATRIX")
    return [1, 0, 0, 0, 1] if data is None else list(np.frombuffer(bytes(data), np.int32).tolist())


def _why_not(error: av.FFmpegError, is_remote: bool) -> str:
    if is_remote:
        reason = f"no answer in {STALL_SEC:g} seconds" if isinstance(error, av.ExitError) else error.strerror
        return f"the stream cannot be opened: {reason}"
    if isinstance(error, FileNotFoundError):
        return "no such file"
    return str(error.strerror) if isinstance(error, PermissionError) else _NOT_A_VIDEO
