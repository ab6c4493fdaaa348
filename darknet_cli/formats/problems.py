"""The kinds of mistake in a data set. Readers raise them, and the `check` commands count them."""

from enum import Enum

from darknet_cli.errors import DarknetError
from darknet_cli.formats.text import PathName


class Kind(Enum):
    """What is wrong, and the remedy."""

    MISSING_IMAGE = "missing image", "Correct the path, or take it off the list."
    EMPTY_IMAGE = "empty image file", "Copy the image again, or take it off the list."
    CUT_IMAGE = "cut-off image", "Copy or download the image again."
    DAMAGED_IMAGE = "damaged image", "Copy the image again, or take it off the list."
    BIT_DEPTH = (
        "unknown bit depth",
        "Set the environment variable DARKNET_BIT_DEPTH to the camera's, or save as 8 bits.",
    )
    BAD_IMAGE = "unreadable image", "Save it as JPEG or PNG, or take it off the list."
    HUGE_IMAGE = "oversized image", "Cut it into tiles or scale it down."
    BAD_LABEL = "malformed label", "Write one box per line, as `class cx cy w h`."
    EXTRA_COLUMNS = "extra columns", "Keep only `class cx cy w h`, one box per line."
    PIXELS = "pixel coordinates", "Give the box's centre and size as fractions of the image's width and height."
    OUTSIDE = "box outside the image", "Correct the box or delete its line."
    CLASS_RANGE = "class id out of range", "Correct the id, or `classes` in the cfg and data files."
    BAD_TARGET = "missing or malformed target file", "Correct the file, or take its image off the list."
    NO_CLASS = "image with no class", "Put a label in the file's name, or move it to a folder named after one."
    TWO_CLASSES = "image with several classes", "Leave one label in the name, or use a folder for each class."
    UNCONVERTED = "labels in another format", "`darknet detector new FOLDER` makes a project that has them all."
    NO_LABEL = "missing label file", "Label the image, or add an empty file if it shows no object."
    EMPTY_BOX = "box with no area", "Training ignores it; correct or delete its line."
    TINY_BOX = "box under a pixel", "It is probably a stray click; correct or delete its line."
    REPEATED_BOX = "repeated box", "Delete one of the lines: no detection can match both, which lowers the score."
    TWO_CLASS_BOX = "one box with two classes", "Delete the wrong line, unless the object is both."
    UNUSED_CLASS = "class with no example", "Add examples, or remove the class."
    IN_BOTH = "image in both lists", "Take it off one, or validation will flatter the model."

    def __init__(self, title: str, remedy: str) -> None:
        self.title, self.remedy = title, remedy


# Training can use the files that have these.
WARNINGS = frozenset(
    {
        Kind.NO_LABEL,
        Kind.EMPTY_BOX,
        Kind.TINY_BOX,
        Kind.REPEATED_BOX,
        Kind.TWO_CLASS_BOX,
        Kind.UNUSED_CLASS,
        Kind.IN_BOTH,
    }
)


class Problem(DarknetError):
    def __init__(self, kind: Kind, detail: str, path: PathName | None, line: int | None = None) -> None:
        super().__init__(f"{detail}. {kind.remedy}", path, line)
        self.kind, self.detail = kind, detail
        self.args = kind, detail, path, line  # What pickle passes back to this constructor.
