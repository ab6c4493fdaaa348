"""What a careful user would build on the fastest peer: OpenVINO in its throughput mode, with OpenCV's decoding and NMS.

    python -m benchmarks.cpu.pipeline CFG THREADS LIST_OR_VIDEO THRESH NMS

It writes the boxes as JSON. It draws nothing and computes no mAP.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import openvino

from benchmarks.cpu.runtimes import openvino_model
from darknet_cli.layers.architecture import Architecture


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def decode(raw, head, thresh, side):
    """Rows of (left, top, width, height, score, class). Only cells whose objectness passes are looked at."""
    cells = raw.shape[-1]
    raw = raw.reshape(len(head.mask), -1, cells, cells)
    anchor, row, column = np.nonzero(raw[:, 4] > np.log(thresh / (1 - thresh)))
    values = raw[anchor, :, row, column]
    active = sigmoid(values)
    centres = (np.column_stack([column, row]) + (active[:, :2] - 0.5) * head.scale_x_y + 0.5) * side / cells
    sizes = np.exp(values[:, 2:4]) * np.reshape(head.anchors, (-1, 2))[list(head.mask)][anchor]
    scores = active[:, 4:5] * active[:, 5:]
    box, kind = np.nonzero(scores > thresh)
    return np.column_stack([(centres - sizes / 2)[box], sizes[box], scores[box, kind], kind])


def frames(source):
    if source.endswith(".txt"):
        yield from map(cv2.imread, Path(source).read_text().split())
        return
    video = cv2.VideoCapture(source)
    while (frame := video.read()[1]) is not None:
        yield frame


def detect(cfg, threads, source, thresh, nms):
    architecture, results = Architecture.read(cfg), []
    side = architecture.net.width

    def finish(request, number):
        outputs = zip(request.output_tensors, architecture.heads, strict=True)
        rows = np.concatenate([decode(tensor.data, head, thresh, side) for tensor, head in outputs])
        kept = []
        for kind in np.unique(rows[:, 5]):  # Quicker than NMSBoxesBatched, which compares all pairs.
            same = rows[rows[:, 5] == kind]
            kept += same[list(cv2.dnn.NMSBoxes(same[:, :4], same[:, 4].astype("f4"), thresh, nms))].round(4).tolist()
        results.append({"frame": number, "boxes": kept})

    cv2.setNumThreads(1)
    requests = openvino.AsyncInferQueue(openvino_model(cfg, threads, hint="THROUGHPUT"))
    requests.set_callback(finish)
    for number, frame in enumerate(frames(source)):
        requests.start_async([cv2.dnn.blobFromImage(frame, 1 / 255, (side, side), swapRB=True)], number)
    requests.wait_all()
    Path("peer.json").write_text(json.dumps(results))


if __name__ == "__main__":
    detect(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], float(sys.argv[4]), float(sys.argv[5]))
