"""`classifier demo`: what `classifier predict` says, of each frame of a video."""

from collections.abc import Iterator

from darknet_cli.formats.datafile import DataFile
from darknet_cli.formats.images import ImageArray, from_opencv
from darknet_cli.media.text import caption, line_height, stamp
from darknet_cli.media.video import Frame
from darknet_cli.network.network import Network
from darknet_cli.tasks.classifier.scoring import Scorer, Scores, best, class_names
from darknet_cli.tasks.demo import Playback, Reading, play
from darknet_cli.tasks.json_array import json_string


def run_demo(network: Network, data: DataFile, top: int, playback: Playback) -> None:
    names, scorer = class_names(network, data, "names"), Scorer(network)
    top = top or data.integer("top", 1)

    def read(frames: Iterator[Frame], count: int) -> Iterator[tuple[Frame, Reading]]:
        tagged = ((frame, from_opencv(frame.bgr, scorer.channels)) for frame in frames)
        for batch, scores in scorer.score_each(tagged, count):
            yield from zip(batch, map(reading, batch, scores), strict=True)

    def reading(frame: Frame, scores: Scores) -> Reading:
        ranked = [(class_id, float(scores[class_id])) for class_id in best(scores, top).tolist()]

        def record() -> bytes:
            entry = b'  {"class_id":%d, "name":%s, "confidence":%f}'
            entries = b", \n".join(
                entry % (class_id, json_string(names[class_id]), score) for class_id, score in ranked
            )
            return b'{\n "frame_id":%d, \n "classes": [ \n%s\n ] \n}' % (frame.number, entries)

        def draw(canvas: ImageArray) -> None:
            height = line_height(canvas)
            for row, (class_id, score) in enumerate(ranked[: len(canvas) // height]):
                stamp(canvas, caption(names[class_id], class_id, score, height), 0, row * height, (0, 0, 0))

        return Reading(lambda: "".join(f"{100 * score:.1f}%: {names[each]}\n" for each, score in ranked), record, draw)

    play(read, playback)
