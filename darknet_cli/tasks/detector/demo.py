"""`detector demo`: what `detector test` finds, on each frame of a video."""

from collections.abc import Sequence

from darknet_cli.inference.detections import Detections
from darknet_cli.inference.detector import DetectionPredictor
from darknet_cli.media.drawing import draw
from darknet_cli.media.video import Frame
from darknet_cli.tasks.demo import DemoOptions, FrameResult, play, record_start
from darknet_cli.tasks.detector.records import JsonRecords, frame_lines


def run_demo(predictor: DetectionPredictor, names: Sequence[str], options: DemoOptions, ext_output: bool) -> None:
    records = JsonRecords(names)

    def describe(frame: Frame, detections: Detections) -> FrameResult:
        size = frame.bgr.shape[1], frame.bgr.shape[0]
        return FrameResult(
            text=lambda: "Objects:\n\n" + frame_lines(detections, names, size, ext_output),
            record=lambda: record_start(frame) + records.objects(detections),
            draw=lambda canvas: draw(canvas, detections, names, bgr=True),
        )

    play(predictor, describe, options)
