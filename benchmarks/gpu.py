"""Our CUDA back end beside PyTorch with cuDNN, on one GPU: python -m benchmarks.gpu

Both get the same weights, and must give the same outputs. Rounds of the two alternate, and the medians are printed.
"""

import re
import tempfile
import time
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from benchmarks import gpu_peer as peer
from darknet_cli.backends.device import Device, open_backend
from darknet_cli.backends.program import Program
from darknet_cli.graph.graph import Graph
from darknet_cli.inference.detect_program import DetectProgram
from darknet_cli.layers.architecture import Architecture
from darknet_cli.network.network import Network
from darknet_cli.training.optimizer import Optimizer
from darknet_cli.training.step import TrainStep
from darknet_cli.training.task import TrainTask

CFG = Path(__file__).resolve().parents[1] / "cfg"
GPU = Device(gpu=0)
SIZE = 416
THRESH, NMS, CANDIDATES = 0.25, 0.45, 100
TRUTHS = 7  # In each training image, as on average in COCO.
ROUNDS, ROUND_SECONDS = 7, 0.1


def architecture_of(name, batch=1):
    text = (CFG / f"{name}.cfg").read_text()
    for key, value in {"batch": batch, "subdivisions": 1, "width": SIZE, "height": SIZE}.items():
        text = re.sub(rf"(?m)^{key}\s*=.*", f"{key}={value}", text)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "net.cfg").write_text(text)
        return Architecture.read(Path(folder, "net.cfg"))


def images(count, width, height):
    blotches = np.random.default_rng(0).integers(0, 256, (count, 30, 40, 3), np.uint8)
    return np.stack([cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC) for image in blotches])


def _round(job, count):
    start = time.perf_counter()
    for _ in range(count):
        job()
    peer.wait()  # For the whole GPU, our streams included.
    return (time.perf_counter() - start) / count


def race(ours, theirs):
    counts = [max(3, int(ROUND_SECONDS / min(_round(job, 3), _round(job, 3)))) for job in (ours, theirs)]
    rounds = [(_round(ours, counts[0]), _round(theirs, counts[1])) for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def prepared(name, batch=1):
    architecture = architecture_of(name, batch)
    weights = peer.plausible_weights(architecture, images(1, 640, 480)[0], CANDIDATES)
    return Network(architecture, weights, GPU), architecture, weights


def detection(name):
    (network, *model), (image,) = prepared(name), images(1, 640, 480)
    program, theirs = DetectProgram(network), peer.detector(*model, image, THRESH, NMS)
    # The cfg files ask for a kind of NMS that torchvision lacks, so the candidates are what is compared.
    candidates, kept = len(program.detect([image], THRESH, 0)[0]), len(theirs())
    assert abs(candidates - CANDIDATES) <= CANDIDATES // 5 and 0 < kept <= 1.2 * candidates, (candidates, kept)
    return race(lambda: program.detect([image], THRESH, NMS), theirs)


def forward(name, batch=32):
    (network, architecture, weights), pixels, graph = prepared(name), images(batch, SIZE, SIZE), Graph()
    x = graph.scale(graph.input("pixels", architecture.net.input_shape(batch), "uint8"), 1 / 255)
    scope = architecture.lower(graph, x)
    outputs = [scope.input_of(head.index) for head in architecture.heads]
    program = Program(graph, outputs, network.store)
    program.write("pixels", pixels)
    theirs, results = peer.forward(architecture, weights, pixels)
    program.run()
    theirs()
    for output, result in zip(outputs, results, strict=True):
        wanted = result.permute(0, 2, 3, 1).float().cpu().numpy()
        error = np.linalg.norm(program.read(output) - wanted) / np.linalg.norm(wanted - wanted.mean((0, 1, 2)))
        assert error < 0.05, f"{name}: the outputs differ by {error:.3f} of their spread"
    return race(program.run, theirs)


def training(name, batch=64):
    """Ours is the real step: the batch comes from host memory, the loss is YOLO's, and its figures are read back."""
    (network, architecture, weights), pixels = prepared(name, batch), images(batch, SIZE, SIZE)
    random, head = np.random.default_rng(0), architecture.heads[0]
    boxes = np.zeros((batch, 1, head.max_boxes, 6), np.float32)
    boxes[:, :, :TRUTHS, 0] = random.integers(0, head.classes, (batch, 1, TRUTHS))
    boxes[:, :, :TRUTHS, 1:5] = random.uniform((0.2, 0.2, 0.03, 0.03), (0.8, 0.8, 0.4, 0.4), (batch, 1, TRUTHS, 4))
    task = TrainTask(lambda requests: ({"pixels": pixels, "boxes": boxes} for _ in requests), print)
    train_step = TrainStep(network, Optimizer(network, 0), task, 0, 0)
    first = train_step.step()
    times = race(train_step.step, peer.training_step(architecture, weights, pixels))
    last = train_step.step()
    assert last.loss < first.loss and not last.skipped, (first.loss, last.loss)
    return times


def main():
    print(f"{open_backend(GPU).description}; PyTorch {peer.torch.__version__}\n")
    print("| Work | darknet, ms | PyTorch, ms | Ratio | Goal |\n|---|---|---|---|---|")
    for title, job, name, goal in [
        ("Image to boxes, {}, batch 1", detection, "yolov4-tiny", 2),
        ("Image to boxes, {}, batch 1", detection, "yolov4", 2),
        ("Forward, {}, batch 32", forward, "yolov4-tiny", 1.2),
        ("Forward, {}, batch 32", forward, "yolov4", 1.2),
        ("Training, {}, batch 64", training, "yolov4-tiny", 2),
    ]:
        ours, theirs = job(name)
        row = title.format(name), f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{theirs / ours:.2f}×", f"{goal}×"
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
