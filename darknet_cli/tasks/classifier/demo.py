"""`classifier demo`: what `classifier predict` says, of each frame of a video."""

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray
from darknet_cli.inference.classifier import ClassificationPredictor, Scores, top_k
from darknet_cli.media.text import caption, line_height, put_text
from darknet_cli.media.video import Frame
from darknet_cli.network.network import Network
from darknet_cli.tasks.classifier.classes import class_names
from darknet_cli.tasks.demo import DemoOptions, FrameResult, play, record_start
from darknet_cli.tasks.json_array import json_string


def run_demo(network: Network, data: DataFile, top: int, options: DemoOptions) -> None:
    names, predictor = class_names(network, data, "names"), ClassificationPredictor(network)
    top = top or data.integer("top", 1)

    def describe(frame: Frame, scores: Scores) -> FrameResult:
        ranked = [(class_id, float(scores[class_id])) for class_id in top_k(scores, top).tolist()]

        def record() -> bytes:
            entry = b'  {"class_id":%d, "name":%s, "confidence":%f}'
            entries = b", \n".join(
                entry % (class_id, json_string(names[class_id]), score) for class_id, score in ranked
            )
            return record_start(frame) + b' "classes": [ \n%s\n ] \n}' % entries

        def draw(canvas: ImageArray) -> None:
            height = line_height(canvas)
            for row, (class_id, score) in enumerate(ranked[: len(canvas) // height]):
                put_text(canvas, caption(names[class_id], class_id, score, height), 0, row * height, (0, 0, 0))

        return FrameResult(
            lambda: "".join(f"{100 * score:.1f}%: {names[each]}\n" for each, score in ranked), record, draw
        )

    play(predictor, describe, options)
