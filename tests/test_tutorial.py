"""The README's tutorial, run as it is written, but for a smaller input and fewer iterations."""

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
SHORTER = "-width 64 -max_batches 150 -srand 1"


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
    assert "-minutes 1" in text["sh"]
    commands = text["sh"].replace("-minutes 1", SHORTER)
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
    assert (project / "boxes.csv").read_text(encoding="utf-8").count("class0") >= 100
    assert "class0" in (project / "results/report.html").read_text(encoding="utf-8")
    assert [output.name for output in onnx.load(project / "model.onnx").graph.output] == ["boxes", "scores"]
    assert re.search(r"^\d+\.jpg class0 [\d.]+ \(", found, re.MULTILINE)
