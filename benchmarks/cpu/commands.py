"""Whole commands, from the start of the process to its end."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import cv2
import numpy as np
import onnx

from benchmarks.cpu.setting import ROOT, print_header, print_row
from darknet_cli.inference.forward import Forward
from darknet_cli.inference.preprocess import ResizeGeometry
from darknet_cli.onnx.export import raw_model

IMAGES = 500
# Means and deviations of logits. They give a few boxes at 0.25 and hundreds at 0.001, as a trained model does.
OBJECTNESS, CLASSES, COORDINATES = (-12, 3.3), (-6.5, 2.6), (0, 0.4)


def seconds(command, setting, stdin=b"", **environment):
    start = time.perf_counter()
    done = subprocess.run(
        command, input=stdin, capture_output=True, cwd=setting.folder, env=setting.environment | environment
    )
    assert done.returncode == 0, done.stderr.decode()[-1000:]
    return time.perf_counter() - start


def detector(setting, name):
    """The cfg and weights of a random network whose heads are scaled to find as much as a trained one."""
    cfg = setting.cfg_with(ROOT / f"cfg/{name}.cfg", width=416, height=416)
    network, image = setting.seeded_network(cfg), cv2.imread(str(first_image(setting)), cv2.IMREAD_COLOR)[..., ::-1]
    flat = network.store.read_weights()
    for head in network.architecture.heads:
        logits = Forward(network, layer=head.index - 1).images([image], [ResizeGeometry(416, 416)])[0]
        mean, deviation = np.array(([COORDINATES] * 4 + [OBJECTNESS] + [CLASSES] * head.classes) * len(head.mask)).T
        gain = deviation / logits.std((1, 2))
        bias, weights = (flat[array.span] for array in network.parameters if array.layer == head.index - 1)
        weights *= gain.repeat(len(weights) // len(gain))
        bias[:] = (bias - logits.mean((1, 2))) * gain + mean
    network.store.write_weights(flat)
    network.save(cfg.with_suffix(".weights"))
    onnx.save(raw_model(network), cfg.with_suffix(".onnx"))
    return [cfg, cfg.with_suffix(".weights")]


def first_image(setting):
    return setting.folder / (setting.folder / "list.txt").read_text().split()[0]


def lists(setting):
    data, paths = setting.labelled_images(IMAGES, distinct=IMAGES), (setting.folder / "list.txt").read_bytes()
    video = cv2.VideoWriter(str(setting.folder / "video.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (640, 480))
    for path in paths.decode().split():
        video.write(cv2.imread(str(setting.folder / path)))
    video.release()
    print_header(f"{IMAGES} images, whole process, images/s", "ours", "OpenVINO and OpenCV", "ratio")
    for name in ("yolov4-tiny", "yolov3-tiny"):
        model = detector(setting, name)
        jobs = {  # Our arguments; the peer's source, score threshold and NMS threshold.
            "valid": ([], ("list.txt", 0.001, 0.6)),
            "map": ([], ("list.txt", 0.005, 0.45)),
            "test": (["-dont_show", "-out", "out.json"], ("list.txt", 0.25, 0.45)),
            "demo": (["video.avi", "-dont_show", "-json_file_output", "out.json"], ("video.avi", 0.25, 0.45)),
        }
        for verb, (ours, theirs) in jobs.items():
            commands = (
                [*setting.darknet, "detector", verb, data, *model, *ours],
                setting.peer("pipeline", model[0], setting.threads, *theirs),
            )
            seconds([*setting.darknet, "detector", "test", data, *model, first_image(setting), "-dont_show"], setting)
            taken = setting.in_turns(
                {side: partial(seconds, command, setting, paths) for side, command in enumerate(commands)}
            )
            print_row(
                f"{name}, `detector {verb}`",
                IMAGES / taken[0],
                IMAGES / taken[1],
                f"**{taken[1] / taken[0]:.2f}×**",
            )


def start(setting):
    data = setting.labelled_images(1)
    arguments = ["detector", "test", data, *detector(setting, "yolov4-tiny"), first_image(setting), "-dont_show"]
    commands = {
        '`python -c "import numpy, cv2"`': [sys.executable, "-c", "import numpy, cv2"],
        "ours": [*setting.darknet, *arguments],
    }
    if setting.c_darknet:
        commands["C"] = [setting.c_darknet.absolute(), *arguments]
    seconds(commands["ours"], setting)
    taken = setting.in_turns({name: partial(seconds, command, setting) for name, command in commands.items()})
    with tempfile.TemporaryDirectory() as empty:
        taken["ours, on an empty cache"] = seconds(commands["ours"], setting, DARKNET_CACHE=empty)
    print_header("`detector test`, one image, yolov4-tiny", "seconds", "against the imports")
    for name, each in taken.items():
        print_row(name, each, f"{each / next(iter(taken.values())):.1f}×")
