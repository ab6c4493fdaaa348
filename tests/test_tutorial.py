"""The README's tutorial, run as it is written, but for a smaller model and fewer iterations."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

README = Path(__file__).parents[1] / "README.md"
SHORTER = "-model small.cfg -max_batches 600"
SMALL = (
    "[net]\nwidth=64\nheight=64\nchannels=3\nbatch=8\nlearning_rate=0.003\nburn_in=50\n"
    + "[convolutional]\nbatch_normalize=1\nfilters=16\nsize=3\nstride=2\npad=1\nactivation=leaky\n" * 5
    + "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n[yolo]\nclasses=2\nanchors=32,32\njitter=.1\n"
)


def blocks():
    section = README.read_text(encoding="utf-8").split("\n## Your own detector\n")[1].split("\n## ")[0]
    return dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))


def write_images(folder):
    """A bright square on a dark ground, and nothing but its label beside it."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(100):
        left, top = random.integers(0, 64, 2)
        image = random.integers(0, 40, (128, 128, 3), np.uint8)
        image[top : top + 64, left : left + 64] = 255
        cv2.imwrite(str(folder / f"{number}.jpg"), image)
        (folder / f"{number}.txt").write_text(f"0 {(left + 32) / 128} {(top + 32) / 128} 0.5 0.5\n")


@pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
def test_from_a_folder_of_images_to_detections_in_python(tmp_path):
    text = blocks()
    assert list(text) == ["sh", "python"]
    (model,) = re.findall(r"-model (\S+)", text["sh"])
    commands = text["sh"].replace(f"-model {model}", SHORTER)
    assert (README.parent / f"cfg/{model}.cfg").is_file()
    (tmp_path / "small.cfg").write_text(SMALL)
    write_images(tmp_path / "images")
    done = subprocess.run(
        ["sh", "-ec", f'{commands}\necho "From Python:"\n"$0" -c "$1"', sys.executable, text["python"]],
        cwd=tmp_path,
        env={**os.environ, "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr[-3000:]
    printed, found = done.stdout.split("From Python:\n")
    project = tmp_path / "images/darknet"
    assert float(re.findall(r"mAP@0.50\) = ([\d.]+)", printed)[-1]) > 0.5
    assert "class0" in (project / "results/report.html").read_text(encoding="utf-8")
    assert [output.name for output in onnx.load(project / "model.onnx").graph.output] == ["boxes", "scores"]
    assert re.search(r"^\d+\.jpg class0 [\d.]+ \(", found, re.MULTILINE)
