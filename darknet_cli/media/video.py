"""Reading frames from a file, camera or stream, and writing them to a file."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2

from darknet_cli.errors import DarknetError
from darknet_cli.formats.atomic import prepare_folder
from darknet_cli.formats.images import ImageArray, as_image
from darknet_cli.progress import note

_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".webm": "VP80"}
_DEFAULT_FPS = 25.0
_FRAMES_AHEAD = 4


class Frame(NamedTuple):
    number: int  # In the source, from 1.
    bgr: ImageArray


class VideoSource:
    """Decodes in a thread of its own. A recording gives every frame; a live source gives its newest."""

    def __init__(self, source: str | int, skip: int = 0) -> None:
        self._name = f"camera {source}" if isinstance(source, int) else source
        self._capture = cv2.VideoCapture(source)
        if not self._capture.isOpened():
            raise DarknetError(_why_not(source), self._name)
        self.length = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        self.is_live = isinstance(source, int) or not (self.length or Path(source).is_file())
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = (rate if 0 < rate <= 1000 else _DEFAULT_FPS) / (skip + 1)
        self._frames: deque[Frame] = deque(maxlen=1 if self.is_live else None)
        self._changed = threading.Condition()
        self._ended = False
        self._reader = threading.Thread(target=self._read, args=(skip + 1,), daemon=True)
        self._reader.start()

    def frames(self) -> Iterator[Frame | None]:
        """None comes while the source is silent, so that the caller can decide to stop."""
        given = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._frames or self._ended, timeout=0.2)
                if self._ended and not self._frames:
                    break
                frame = self._frames.popleft() if self._frames else None
                self._changed.notify_all()
            given |= frame is not None
            yield frame
        if not given:
            raise DarknetError("no frame could be decoded", self._name)

    def close(self) -> None:
        self._end()
        self._reader.join(timeout=2)  # A stalled stream can hold it for longer.

    def _read(self, step: int) -> None:
        with suppress(cv2.error):
            for index in count():
                if self._ended:
                    break
                if not self._capture.grab():
                    if index < 0.95 * self.length - 1:  # Some containers only estimate their length.
                        note(f"warning: {self._name} has {self.length} frames, but only {index} can be decoded")
                    break
                if index % step == 0 and (decoded := self._capture.retrieve())[0]:
                    with self._changed:
                        self._changed.wait_for(lambda: len(self._frames) < _FRAMES_AHEAD or self._ended)
                        self._frames.append(Frame(index + 1, as_image(decoded[1])))
                        self._changed.notify_all()
        self._capture.release()
        self._end()

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()


def _why_not(source: str | int) -> str:
    if isinstance(source, int):
        return "it cannot be opened. Choose another with -c N, or name a video file"
    if "://" in source:
        return "the stream cannot be opened"
    return "this is not a video that OpenCV can decode" if Path(source).exists() else "no such file"


class VideoWriter:
    """Takes its size from the first frame. The file is playable once it is closed."""

    def __init__(self, path: Path, rate: float) -> None:
        prepare_folder(path.parent)
        self._path, self._rate = path, rate
        self._writer = cv2.VideoWriter()
        self._size: tuple[int, int] | None = None

    def write(self, bgr: ImageArray) -> None:
        size = bgr.shape[1], bgr.shape[0]
        if self._size is None:
            self._size, codec = size, cv2.VideoWriter.fourcc(*_CODECS.get(self._path.suffix.lower(), "DIVX"))
            # A relative name with a colon in it would be taken for an address.
            if not self._writer.open(str(self._path.absolute()), cv2.CAP_FFMPEG, codec, self._rate, size):
                raise DarknetError("cannot write this video; end the name with .mp4, .avi or .mkv", self._path)
        # A stream may change its size, and OpenCV would drop such frames in silence.
        self._writer.write(bgr if size == self._size else cv2.resize(bgr, self._size))

    def close(self) -> None:
        self._writer.release()
