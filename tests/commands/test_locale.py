"""Names in any script, where the locale knows only ASCII."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.commands import squares
from tests.commands.squares import RED, save, scene, write_lines

NAMES = ["猫", "grün", "blue"]


def run(*arguments):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "darknet_cli", *arguments]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_detector(darknet):
    files = squares.detector(NAMES, results="résultats")
    write_lines("list.txt", [save("фото/é.png", scene((RED, 1, 2)))])
    assert "猫: 98%" in run("detector", "test", *files, "list.txt", "-out", "o.json", "-save_crops")
    assert json.loads(Path("o.json").read_bytes())[0]["filename"] == "фото/é.png"
    assert Path("crops/猫/é_1.jpg").exists()
    run("detector", "valid", *files)
    assert Path("résultats/comp4_det_test_猫.txt").read_text(encoding="utf-8").startswith("é 0.98")


def test_classifier(darknet):
    files = squares.classifier(NAMES)
    write_lines("list.txt", [save("猫/1.png", scene((RED, 1, 2)))])
    assert "top 1: 1.000000" in run("classifier", "valid", *files)
