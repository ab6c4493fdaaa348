"""Writing a video that browsers play, with the source's timing, and that survives a crash."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray

# Neither encoder looks ahead, so no frames wait in memory.
_H264 = "libx264", {"preset": "superfast", "tune": "zerolatency", "crf": "23"}
_VP8 = "libvpx", {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "10", "b": "20M"}
# The file grows by whole fragments of half a second. An MP4 becomes an ordinary one when it is closed.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "500000"}
_MATROSKA = {"cluster_time_limit": "500"}
_MUXER_OPTIONS = {".mp4": _MP4, ".m4v": _MP4, ".mov": _MP4, ".mkv": _MATROSKA, ".webm": _MATROSKA}
_TICK = Fraction(1, 90_000)
_AVI_RATE = Fraction(120)  # An AVI has a slot for each tick, and leaves those between frames empty.
_SMPTE_170M = 6  # FFmpeg's number for the BT.601 matrix. Without the tag, players guess from the size.


class VideoWriter:
    """Takes its size from the first frame. `rate` is the source's nominal one; the frames' own times decide."""

    def __init__(self, path: Path, rate: Fraction | None) -> None:
        prepare_folder(path.parent)
        self._path, self._reformatter, suffix = path, VideoReformatter(), path.suffix.lower()
        self._tick = 1 / (rate or _AVI_RATE) if suffix == ".avi" else _TICK
        try:
            muxer_options = {"flush_packets": "1", **_MUXER_OPTIONS.get(suffix, {})}
            self._container = av.open(path, "w", container_options=muxer_options)
            codec, options = _VP8 if suffix == ".webm" else _H264
            stream = self._container.add_stream(codec, rate or 25, dict(options), time_base=self._tick)
        except ValueError:
            raise DarknetError("cannot write this video; end the name with .mp4, .mkv, .webm or .avi", path) from None
        assert isinstance(stream, av.VideoStream)
        self._stream, encoder = stream, stream.codec_context
        encoder.pix_fmt, encoder.colorspace, encoder.color_range = "yuv420p", _SMPTE_170M, ColorRange.MPEG
        self._pts: int | None = None
        self._has_failed = False  # FFmpeg may crash if it is given more after that.

    def write(self, bgr: ImageArray, time: float) -> None:
        if self._has_failed:
            return
        height, width = bgr.shape[:2]
        if height % 2 or width % 2:  # 4:2:0 chroma needs even sides.
            bgr = cv2.copyMakeBorder(bgr, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)  # type: ignore[assignment]
        stream, encoder = self._stream, self._stream.codec_context
        if self._pts is None:
            encoder.height, encoder.width = bgr.shape[:2]
        with self._reporting():
            frame = self._reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(bgr, "bgr24"),
                encoder.width,  # A stream may change its size.
                encoder.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU601,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            self._pts = max(round(time / self._tick), 0 if self._pts is None else self._pts + 1)
            frame.pts, frame.time_base = self._pts, self._tick
            self._container.mux(stream.encode(frame))

    def close(self) -> None:
        with self._reporting(), self._container:
            if self._pts is not None and not self._has_failed:
                self._container.mux(self._stream.encode(None))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self._has_failed = True
            raise DarknetError(f"cannot write the video: {error.strerror}", self._path) from None
