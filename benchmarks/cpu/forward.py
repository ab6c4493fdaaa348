"""The forward pass, from a float input in memory to the heads' inputs in memory."""

import re
import subprocess
import sys
import time
from statistics import geometric_mean, median

import numpy as np
import onnx

from benchmarks.cpu.setting import ROOT, SHARED, print_header, print_row
from darknet_cli.onnx.export import raw_model

AT_416 = [ROOT / f"cfg/{name}.cfg" for name in ("yolov3-tiny", "yolov4-tiny", "yolov3", "yolov4", "yolov7-tiny")]
AT_OWN_SIZE = [
    ROOT / "cfg/darknet19.cfg",
    SHARED / "models/yolo-fastest-1.1.cfg",
    SHARED / "upstream-cfg/pjreddie/resnet50.cfg",
]
FLOAT32_PEERS = ["OpenVINO", "ncnn", "ONNX Runtime", "OpenCV 4", "PyTorch"]
TOLERANCES = {"ours": 1e-4, "ours, half": 1e-2, "ours, int8": 0.15}
NARROW_PEERS = {"ours, half": "OpenVINO, bfloat16", "ours, int8": "OpenVINO, int8"}
QUIET_SECONDS = 0.1  # For the last contender's threads to stop spinning.


class Contender:
    """A process that holds one loaded model, and times it when asked."""

    def __init__(self, name, setting, cfg):
        command = setting.peer("runtimes", name, cfg, setting.threads)
        if name in TOLERANCES:
            command[0] = sys.executable
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=setting.environment)
        self.works = self.process.stdout.readline() == "ready\n"

    def milliseconds(self):
        time.sleep(QUIET_SECONDS)
        print(file=self.process.stdin, flush=True)
        return 1000 * float(self.process.stdout.readline())


def c_milliseconds(setting, cfg, network):
    architecture = network.architecture
    data = setting.labelled_images(
        6, architecture.heads[-1].classes if architecture.heads else architecture.shapes[-1].channels
    )
    verb = ["detector", "test"] if architecture.heads else ["classifier", "predict"]
    command = [
        setting.c_darknet.absolute(),
        *verb,
        data,
        cfg,
        cfg.with_suffix(".weights"),
        "-dont_show",
        "-thresh",
        "2",
    ]
    paths = (setting.folder / "list.txt").read_text()
    done = subprocess.run(
        command, input=paths, capture_output=True, text=True, cwd=setting.folder, env=setting.environment
    )
    times = re.findall(r"Predicted in ([\d.]+) milli", done.stdout)
    return median(map(float, times)) if times else "fails"


def check_outputs(cfg):
    wanted = np.load(cfg.with_suffix(".OpenVINO.npy"))
    for name, tolerance in TOLERANCES.items():
        error = np.linalg.norm(np.load(cfg.with_suffix(f".{name}.npy")) - wanted) / np.linalg.norm(wanted)
        if not error < tolerance:
            sys.exit(f"{cfg.stem}: {name} is off OpenVINO's float32 by {error:.1e}")


def measure(setting, source, peers):
    size = setting.size or ([416, 416] if source in AT_416 else [])
    cfg = setting.cfg_with(source, **dict(zip(("width", "height"), size, strict=False)))
    network = setting.seeded_network(cfg)
    network.save(cfg.with_suffix(".weights"))
    onnx.save(raw_model(network, batch=setting.batch), cfg.with_suffix(".onnx"))
    shape = network.architecture.net.input_shape(setting.batch)
    np.save(cfg.with_suffix(".input.npy"), np.random.default_rng(0).random(shape, np.float32))
    contenders = {name: Contender(name, setting, cfg) for name in (*TOLERANCES, *peers)}
    check_outputs(cfg)
    times = setting.in_turns({name: each.milliseconds for name, each in contenders.items() if each.works})
    for each in contenders.values():
        each.process.communicate()
    if setting.c_darknet:
        times["C"] = c_milliseconds(setting, cfg, network)
    return f"{cfg.stem}, {shape.width}×{shape.height}", times


def print_narrow(results, ours, peer):
    print_header("Forward, ms", ours, peer, "ratio")
    ratios = {title: times[peer] / times[ours] for title, times in results.items() if peer in times}
    for title, times in results.items():  # Not every processor has bfloat16.
        print_row(title, times[ours], *([times[peer], f"**{ratios[title]:.2f}×**"] if peer in times else ["fails", ""]))
    if ratios:
        print(f"\nThe geometric mean of these ratios is {geometric_mean(ratios.values()):.2f}×.")


def run(setting):
    # ONNX Runtime and ncnn cannot be held to an older instruction set.
    peers = [name for name in FLOAT32_PEERS if not (setting.held_to_avx2 and name in ("ONNX Runtime", "ncnn"))]
    shown, results = peers + ["C"] * bool(setting.c_darknet), {}
    print_header(f"Forward, batch {setting.batch}, ms", "ours", *shown, "ratio")
    for source in setting.cfg or [path for path in AT_416 + AT_OWN_SIZE if path.exists()]:
        title, times = measure(setting, source, [*peers, *NARROW_PEERS.values()])
        ratio, results[title] = min(times[name] for name in peers if name in times) / times["ours"], times
        print_row(title, times["ours"], *(times.get(name, "fails") for name in shown), f"**{ratio:.2f}×**")
    for ours, peer in NARROW_PEERS.items():
        print_narrow(results, ours, peer)
