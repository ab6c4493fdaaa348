"""Text as pixels, in any script for which the machine has a font."""

import math
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from darknet_cli.progress import note

Colour = tuple[int, ...]

BASELINE = 0.76  # As a share of the line's height.


def line_height(canvas: NDArray[np.uint8]) -> int:
    """In proportion to the image, since people view it scaled to their screen, but never too small to read."""
    return max(14, round(9 + math.sqrt(canvas.shape[0] * canvas.shape[1]) / 55))


def caption(name: str, class_id: int, score: float, height: int) -> NDArray[np.uint8]:
    """The parts are rendered apart, as they repeat apart, and as a script's own font may lack digits."""
    return np.hstack([render(name, height, f"class {class_id}"), render(f" {100 * score:.0f}%", height)])


def stamp(canvas: NDArray[np.uint8], ink: NDArray[np.uint8], left: int, top: int, paper: Colour) -> None:
    """Put rendered text on a patch of colour, moved inside the image if need be."""
    height, width = canvas.shape[:2]
    blank = np.zeros((len(ink), len(ink) // 6), np.uint8)
    ink = np.hstack([blank, ink, blank])[:height, :width]
    top, left = max(min(top, height - ink.shape[0]), 0), max(min(left, width - ink.shape[1]), 0)
    canvas[top : top + ink.shape[0], left : left + ink.shape[1]] = _shades(paper).take(ink, axis=0)


@lru_cache(maxsize=1024)
def _shades(paper: Colour) -> NDArray[np.uint8]:
    """The colour for each amount of ink, which is black on light paper and white on dark."""
    return np.linspace(paper, 0 if sum(paper) + 2 * paper[1] > 600 else 255, 256).round().astype(np.uint8)


@lru_cache(maxsize=2048)
def render(text: str, height: int, stand_in: str = "?") -> NDArray[np.uint8]:
    """One line, as 255 for ink and 0 for paper. `stand_in` is drawn if no font has the characters."""
    if text.isascii():
        return _with_opencv(text, height)
    font = _font_with(text)
    return _with_pillow(text, height, font) if font else _with_opencv(stand_in, height)


def _with_opencv(text: str, height: int) -> NDArray[np.uint8]:
    """OpenCV is loaded already, so most names cost no import."""
    face, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(1, height // 14)
    scale = 0.62 * height / cv2.getTextSize("H", face, 1, 1)[0][1]
    ink = np.zeros((height, cv2.getTextSize(text, face, scale, thickness)[0][0] + 1), np.uint8)
    cv2.putText(ink, text, (0, round(BASELINE * height)), face, scale, (255,), thickness, cv2.LINE_AA)
    return ink


def _with_pillow(text: str, height: int, font_path: str) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(font_path, round(0.74 * height))
    ink = Image.new("L", (int(font.getlength(text)) + 1, height))
    ImageDraw.Draw(ink).text((0, round(BASELINE * height)), text, 255, font, anchor="ls")
    return np.asarray(ink)


@cache
def _font_with(text: str) -> str | None:
    from matplotlib.ft2font import FT2Font

    for path in _fonts():
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in text if letter.isprintable()):
            return path
    note(f'No installed font can write "{text}", so images show its class number. The Noto fonts cover all scripts.')
    return None


@cache
def _fonts() -> list[str]:
    """Matplotlib's own font, which has the alphabets of Europe and the Middle East, then the system's, plain first."""
    from matplotlib import font_manager, get_data_path

    def fanciness(path: str) -> tuple[bool, bool, int, str]:
        name = Path(path).stem.lower()
        return "sans" not in name, "regular" not in name, len(name), name

    # Apple's LastResort font has a placeholder for every character.
    system = [path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()]
    return [str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")), *sorted(system, key=fanciness)]
