"""Training: our whole command, with loading, augmentation and loss, beside PyTorch's bare step on a fixed batch."""

import os
import re
import subprocess
import time
from functools import partial

import numpy as np

from benchmarks.cpu.setting import ROOT, print_header, print_row

ITERATION = re.compile(r" ?\d+[:,] .* avg.* rate")
WARM_UP = 3
PRECISIONS = "fp32", "half"


def watch(command, setting, iterations, peaks):
    """Iterations a second, from the moments at which their lines appear. The peak memory goes into `peaks`."""
    environment = {**setting.environment, "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        command, stdout=-1, stderr=subprocess.STDOUT, text=True, cwd=setting.folder, env=environment
    )
    lines = [(time.perf_counter(), line) for line in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    moments = [moment for moment, line in lines if ITERATION.match(line)][WARM_UP:]
    assert status == 0 and len(moments) == iterations - WARM_UP, "".join(line for _, line in lines[-10:])
    peaks.append(usage.ru_maxrss / 2**20)
    return (len(moments) - 1) / (moments[-1] - moments[0])


def compare(setting, title, samples, iterations, cfg, arguments, precision="fp32"):
    peaks = {"ours": [], "PyTorch": []}
    commands = {
        "ours": [*setting.darknet, *arguments, "-precision", precision, "-srand", "1"],
        "PyTorch": setting.peer("torch_step", cfg, iterations, setting.threads, precision),
    }
    subprocess.run(commands["ours"], cwd=setting.folder, capture_output=True, check=True)  # Fills the cache.
    rates = setting.in_turns({name: partial(watch, commands[name], setting, iterations, peaks[name]) for name in peaks})
    ours, peer = (samples * rates[name] for name in peaks)
    print_row(f"{title}, {precision}", ours, peer, f"**{ours / peer:.2f}×**", *(max(each) for each in peaks.values()))


def run(setting):
    print_header("Training, samples/s", "ours", "PyTorch", "ratio", "our peak, GiB", "its peak, GiB")
    cfg = setting.cfg_with(ROOT / "cfg/yolov4-tiny.cfg", batch=8, subdivisions=1, width=416, height=416, max_batches=20)
    data = setting.labelled_images(200, distinct=200)
    for precision in PRECISIONS:
        compare(setting, "yolov4-tiny, 416×416, batch 8", 8, 20, cfg, ["detector", "train", data, cfg], precision)
    cfg = setting.cfg_with(ROOT / "cfg/cifar.cfg", batch=64, subdivisions=1, max_batches=80)
    data = setting.labelled_images(1000, classes=10, size=(32, 32), distinct=1000)
    for precision in PRECISIONS:
        compare(setting, "cifar, batch 64", 64, 80, cfg, ["classifier", "train", data, cfg], precision)
    cfg = setting.cfg_with(ROOT / "cfg/lstm.cfg", batch=32, time_steps=64, max_batches=80)
    (setting.folder / "text.txt").write_bytes(np.random.default_rng(0).integers(32, 127, 10**6, np.uint8).tobytes())
    compare(setting, "lstm, 32 streams of 64 characters", 32 * 64, 80, cfg, ["rnn", "train", cfg, "-file", "text.txt"])
