"""Train a detector from nothing on generated images of shapes, score it, and draw what it finds in a new image.

    python examples/demo.py [FOLDER]

It needs only the installed `darknet` command. The files that it leaves are a pattern for a project of your own.
"""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import numpy as np

NAMES = ["circle", "square", "triangle"]
IMAGE_SIDE = 144
ITERATIONS = 1200

NET = f"""[net]
batch=16
width=96
height=96
channels=3
learning_rate=0.004
burn_in=50
max_batches={ITERATIONS}
policy=steps
steps={ITERATIONS * 3 // 4},{ITERATIONS * 9 // 10}
scales=.2,.2
hue=.1
saturation=1.5
exposure=1.5
"""
CONVOLUTION = """
[convolutional]
batch_normalize=1
filters={}
size=3
stride={}
pad=1
activation=leaky
"""
HEAD = f"""
[convolutional]
filters={len(NAMES) + 5}
size=1
activation=linear

[yolo]
classes={len(NAMES)}
anchors=24,24
jitter=.1
iou_normalizer=2
scale_x_y=1.05
ignore_thresh=.7
"""


def draw_shapes(random: np.random.Generator, side: int) -> tuple[np.ndarray, str]:
    """An image with a bright shape in some of its quarters, and its label file."""
    image = cv2.resize(random.integers(0, 110, (6, 6, 3), np.uint8), (side, side), interpolation=cv2.INTER_CUBIC)
    labels = ""
    for quarter in random.permutation(4)[: random.integers(2, 5)]:
        kind, radius = random.integers(len(NAMES)), int(side * random.uniform(0.09, 0.17))
        corner = np.array(divmod(quarter, 2)) * (side // 2)
        x, y = (corner + random.integers(radius, side // 2 - radius, 2)).tolist()
        colour = random.permutation([255, random.integers(120, 256), random.integers(256)]).tolist()
        if NAMES[kind] == "circle":
            cv2.circle(image, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)
        else:
            points = [(-1, 1), (1, 1), *([(1, -1), (-1, -1)] if NAMES[kind] == "square" else [(0, -1)])]
            cv2.fillConvexPoly(image, np.array(points, np.int32) * radius + (x, y), colour, cv2.LINE_AA)
        labels += f"{kind} {x / side:.4f} {y / side:.4f} {2 * radius / side:.4f} {2 * radius / side:.4f}\n"
    return image, labels


def write_project(folder: Path) -> None:
    random = np.random.default_rng(0)
    for part, count in ("train", 400), ("valid", 100):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image, labels = draw_shapes(random, IMAGE_SIDE)
            cv2.imwrite(str(folder / part / f"{number}.jpg"), image)
            (folder / part / f"{number}.txt").write_text(labels)
    cv2.imwrite(str(folder / "new.jpg"), draw_shapes(random, 4 * IMAGE_SIDE)[0])
    (folder / "shapes.names").write_text("\n".join(NAMES) + "\n")
    (folder / "shapes.data").write_text("train = train\nvalid = valid\nnames = shapes.names\nbackup = backup\n")
    body = "".join(CONVOLUTION.format(*each) for each in [(16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (64, 1)])
    (folder / "shapes.cfg").write_text(NET + body + HEAD)


def darknet(folder: Path, command: str, shown: tuple[str, ...]) -> None:
    """Run a command, and show the lines of its output that hold one of these texts, or else all if it fails."""
    print(f"\n$ darknet {command}", flush=True)
    program = shutil.which("darknet", path=sysconfig.get_path("scripts")) or "darknet"
    with subprocess.Popen(
        [program, *command.split()], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8"
    ) as process:
        lines = []
        for line in process.stdout or ():
            lines.append(line)
            if any(text in line for text in shown):
                print(line.strip(), flush=True)
    if process.returncode:
        sys.exit("".join(lines[-30:]))


def main() -> None:
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/demo")
    write_project(folder)
    trained = "shapes.data shapes.cfg backup/shapes_final.weights"
    darknet(folder, "detector train shapes.data shapes.cfg -srand 1", ("Device", "Checked", "ompiling", "00: "))
    darknet(folder, f"detector map {trained}", ("class_id", "mean average precision (mAP"))
    darknet(folder, f"detector test {trained} new.jpg", ("%",))
    print(f"\nThe image with boxes is {folder / 'predictions.jpg'}, and the loss curve is {folder / 'chart.png'}.")


if __name__ == "__main__":
    main()
