"""Ultralytics, trained from nothing for a fixed time. It writes its boxes for the validation images as JSON.

python -m benchmarks.cpu.ultralytics_peer SET MODEL MINUTES THREADS THRESH OUT
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib

SIZE = 256


def train_and_detect(folder, name, minutes, threads, thresh, scratch):
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=scratch)
    import ultralytics  # It reads those settings as it is imported.
    from ultralytics import utils

    ultralytics.settings.update(sync=False)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font, utils.USER_CONFIG_DIR / "Arial.ttf")  # Otherwise it downloads one.
    utils.torch_utils.NUM_THREADS = threads  # Its default leaves one core idle.
    model = ultralytics.YOLO(f"{name}.yaml")
    # Its best mode for a short run: images in memory, no validation, and an update after every batch of 16.
    short_run = {"cache": "ram", "val": False, "plots": False, "nbs": 16, "time": minutes / 60}
    model.train(data=folder / "data.yaml", imgsz=SIZE, pretrained=False, device="cpu", project=scratch, **short_run)
    results = model.predict(folder / "images/val", imgsz=SIZE, conf=thresh, device="cpu", stream=True)
    return {
        Path(result.path).name: [
            [kind, *box, score]
            for kind, box, score in zip(*(each.tolist() for each in (boxes.cls, boxes.xywhn, boxes.conf)), strict=True)
        ]
        for result in results
        for boxes in [result.boxes]
    }


if __name__ == "__main__":
    folder, name, minutes, threads, thresh, out = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        found = train_and_detect(Path(folder), name, float(minutes), int(threads), float(thresh), scratch)
    Path(out).write_text(json.dumps(found))
