"""The frames of a file, camera or stream, with their numbers and times, through damage and dropped connections."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from darknet_cli import defaults
from darknet_cli.errors import DarknetError
from darknet_cli.formats.images import ImageArray
from darknet_cli.formats.paths import locate
from darknet_cli.formats.text import PathName
from darknet_cli.media.decoding import CameraDecoder, Decoder, FfmpegDecoder
from darknet_cli.progress import note

_FRAMES_AHEAD = 4
_FIRST_WAIT_SEC, _LONGEST_WAIT_SEC = 0.1, 5.0


class Frame(NamedTuple):
    number: int  # In the source, from 1.
    time: float  # In seconds, from the first frame.
    bgr: ImageArray


class VideoSource:
    """Decodes in a thread of its own. A recording or a pipe gives every frame; a camera or a live stream its newest.

    `source` is a path, an address or a camera's number. A live source that drops is tried again for `reconnect_sec`.
    """

    def __init__(self, source: PathName | int, skip: int = 0, reconnect_sec: float = defaults.RECONNECT_SEC) -> None:
        source = source if isinstance(source, int) else os.fspath(source)
        if isinstance(source, int):
            self.name, self.path = f"camera {source}", None
        elif "://" in source:
            self.name, self.path = re.sub(r"(?<=//)[^/]*@|\?.*", "", source), None  # Messages show no password.
        else:
            self.name, self.path = source, Path(locate(source))
        self._source = self.path or source
        decoder = self._open()
        self.is_live, self.length = decoder.is_live, decoder.length
        self.rate = decoder.rate and decoder.rate / (skip + 1)
        self._step, self._reconnect_sec = skip + 1, reconnect_sec
        self._number, self._time, self._arrival = 0, 0.0, 0.0  # Of the latest frame.
        self._frames: deque[Frame] = deque(maxlen=None if decoder.can_wait else 1)
        self._changed = threading.Condition()
        self._ended = False
        self._failure: Exception | None = None
        self._reader = threading.Thread(target=self._run, args=(decoder,), daemon=True)
        self._reader.start()

    def frames(self) -> Iterator[Frame | None]:
        """None comes while the source is silent, so that the caller can decide to stop."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._frames or self._ended, timeout=0.2)
                if self._ended and not self._frames:
                    return
                frame = self._frames.popleft() if self._frames else None
                self._changed.notify_all()
            yield frame

    def check(self) -> None:
        """Raise if frames were lost. Apart from `frames`, so that the caller can first finish those that it has."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._end()
        self._reader.join(timeout=2)  # A stalled stream can hold it for longer.

    def _open(self) -> Decoder:
        try:
            return CameraDecoder(self._source) if isinstance(self._source, int) else FfmpegDecoder(self._source)
        except DarknetError as error:
            raise DarknetError(error.message, self.name) from None

    def _run(self, decoder: Decoder) -> None:
        try:
            self._read(decoder)
            while not (decoder.can_wait or self._ended):
                self._reconnect()
            if not self._number and not self._ended:
                raise DarknetError("no frame could be decoded", self.name)
            if decoder.lost and decoder.can_wait:
                frames = f"{decoder.lost} frame{'s' * (decoder.lost > 1)}"
                raise DarknetError(f"the video is damaged or cut off, and {frames} could not be decoded", self.name)
        except Exception as error:
            self._failure = error
        self._end()

    def _reconnect(self) -> None:
        """Exponential back-off, until a connection gives a frame. Returns when that connection ends in its turn."""
        deadline, wait, before = time.monotonic() + self._reconnect_sec, _FIRST_WAIT_SEC, self._number
        if self._reconnect_sec:
            note(f"Lost {self.name}. Reconnecting for up to {self._reconnect_sec:g} seconds.")
        while self._number == before:
            if (left := deadline - time.monotonic()) <= 0:
                raise DarknetError(f"it stopped, and was not back within {self._reconnect_sec:g} seconds", self.name)
            with self._changed:
                if self._changed.wait_for(lambda: self._ended, timeout=min(wait, left)):
                    return
            wait = min(2 * wait, _LONGEST_WAIT_SEC)
            with suppress(DarknetError):
                self._read(self._open())

    def _read(self, decoder: Decoder) -> None:
        offset = None
        with closing(decoder):
            for skipped, seconds, bgr in decoder.frames():
                if self._ended:
                    break
                if offset is None:  # Each connection has a clock of its own, and an outage takes the time that it took.
                    offset = (self._time + time.monotonic() - self._arrival if self._number else 0) - seconds
                elif seconds + offset < self._time - 1:  # Joined recordings start their timestamps again.
                    offset = self._time + float(1 / (decoder.rate or 25)) - seconds
                self._number += skipped + 1
                self._time, self._arrival = max(self._time, seconds + offset), time.monotonic()
                if (self._number - 1) % self._step == 0:
                    self._put(Frame(self._number, self._time, bgr()))

    def _put(self, frame: Frame) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._frames) < _FRAMES_AHEAD or self._ended)
            self._frames.append(frame)
            self._changed.notify_all()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()
