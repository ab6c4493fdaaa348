"""`detector demo`: what `detector test` finds, on each frame of a video."""

from collections.abc import Iterator, Sequence

from darknet_cli.formats.images import from_opencv
from darknet_cli.inference.detections import Detections
from darknet_cli.inference.predictor import Predictor
from darknet_cli.media.drawing import draw
from darknet_cli.media.video import Frame
from darknet_cli.tasks.demo import Playback, Reading, play
from darknet_cli.tasks.detector.records import JsonRecords, frame_lines


def run_demo(seeker: Predictor, names: Sequence[str], playback: Playback, ext_output: bool) -> None:
    records = JsonRecords(names)

    def read(frames: Iterator[Frame], count: int) -> Iterator[tuple[Frame, Reading]]:
        tagged = ((frame, from_opencv(frame.bgr, seeker.network.architecture.net.channels)) for frame in frames)
        return ((frame, reading(frame, found)) for (frame, _), found, _ in seeker.find_each(tagged, count))

    def reading(frame: Frame, found: Detections) -> Reading:
        size = frame.bgr.shape[1], frame.bgr.shape[0]
        return Reading(
            text=lambda: "Objects:\n\n" + frame_lines(found, names, size, ext_output),
            record=lambda: records.record(frame.number, found),
            draw=lambda canvas: draw(canvas, found, names, bgr=True),
        )

    play(read, playback)
