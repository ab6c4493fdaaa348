"""Text rendering, in any script for which the machine has a font."""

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


def caption(name: str, class_id: int, score: float, height: int, track_id: int | None = None) -> NDArray[np.uint8]:
    """The parts are rendered separately, so that each is cached, and as a script's font may lack digits."""
    track = [] if track_id is None else [render(f" #{track_id}", height)]
    return np.hstack([render(name, height, f"class {class_id}"), *track, render(f" {100 * score:.0f}%", height)])


def text_window(canvas: NDArray[np.uint8], mask: NDArray[np.uint8], left: int, top: int) -> tuple[slice, slice]:
    """The rows and columns that `put_text` covers: the text with a margin, moved inside the image if need be."""
    (height, width), (rows, columns) = canvas.shape[:2], mask.shape
    columns += 2 * (rows // 6)
    top, left = max(min(top, height - rows), 0), max(min(left, width - columns), 0)
    return slice(top, top + rows), slice(left, left + columns)


def put_text(canvas: NDArray[np.uint8], mask: NDArray[np.uint8], left: int, top: int, background: Colour) -> None:
    """Put rendered text on a patch of colour."""
    patch, blank = canvas[text_window(canvas, mask, left, top)], np.zeros((len(mask), len(mask) // 6), np.uint8)
    patch[:] = _shades(background).take(np.hstack([blank, mask, blank])[: len(patch), : patch.shape[1]], axis=0)


@lru_cache(maxsize=1024)
def _shades(background: Colour) -> NDArray[np.uint8]:
    """The colour for each value of the mask. Text is black on a light background, and white on a dark one."""
    return (
        np.linspace(background, 0 if sum(background) + 2 * background[1] > 600 else 255, 256).round().astype(np.uint8)
    )


@lru_cache(maxsize=2048)
def render(text: str, height: int, fallback: str = "?") -> NDArray[np.uint8]:
    """One line, as an alpha mask: 255 for text and 0 for background. `fallback` is drawn if no font has it."""
    if text.isascii():
        return _with_opencv(text, height)
    font = _font_with(text)
    return _with_pillow(text, height, font) if font else _with_opencv(fallback, height)


def _with_opencv(text: str, height: int) -> NDArray[np.uint8]:
    """OpenCV is loaded already, so most names cost no import."""
    face, thickness = cv2.FONT_HERSHEY_SIMPLEX, max(1, height // 14)
    scale = 0.62 * height / cv2.getTextSize("H", face, 1, 1)[0][1]
    mask = np.zeros((height, cv2.getTextSize(text, face, scale, thickness)[0][0] + 1), np.uint8)
    cv2.putText(mask, text, (0, round(BASELINE * height)), face, scale, (255,), thickness, cv2.LINE_AA)
    return mask


def _with_pillow(text: str, height: int, font_path: str) -> NDArray[np.uint8]:
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(font_path, round(0.74 * height))
    mask = Image.new("L", (int(font.getlength(text)) + 1, height))
    ImageDraw.Draw(mask).text((0, round(BASELINE * height)), text, 255, font, anchor="ls")
    return np.asarray(mask)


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

    def preference(path: str) -> tuple[bool, bool, int, str]:
        name = Path(path).stem.lower()
        return "sans" not in name, "regular" not in name, len(name), name

    # Apple's LastResort font has a placeholder for every character.
    system = [path for path in font_manager.findSystemFonts() if "lastresort" not in path.lower()]
    return [str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")), *sorted(system, key=preference)]
