"""The `darknet` command: its table of verbs, its global flags, and how it fails."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from darknet_cli import defaults
from darknet_cli.cli.common import FILE
from darknet_cli.cli.log import closing_log, start_log
from darknet_cli.cli.syntax import LazyGroup, Root
from darknet_cli.cli.termination import unwinding_on_signals
from darknet_cli.errors import DarknetError
from darknet_cli.progress import note


def _family(name: str, summary: str, **verbs_by_module: str) -> LazyGroup:
    """Verb V of family F is the command `F_V` in its module."""
    table = {verb: f"{module}.{name}_{verb}" for module, verbs in verbs_by_module.items() for verb in verbs.split()}
    return LazyGroup(table, name=name, help=summary)


FAMILIES = [
    _family(
        "detector",
        "Train, run and score object detectors.",
        train="train",
        detector="test demo censor extract calc_anchors",
        evaluate="valid valid2 map recall",
        check="check",
        project="new",
    ),
    _family(
        "classifier",
        "Train, run and score image classifiers.",
        train="train",
        classifier="predict demo valid valid10 validmulti validfull validcrop label test",
        check="check",
        project="new",
    ),
    _family(
        "yolo", "`detector` with the VOC classes and no data file.", train="train", presets="test demo valid recall"
    ),
    _family(
        "coco", "`detector` with the COCO classes and no data file.", train="train", presets="test demo valid recall"
    ),
    _family("rnn", "Train, sample and score text models.", rnn="train generate valid"),
]
OTHER_FAMILIES = [
    _family("regressor", "Predict numbers from images.", other="train test valid demo"),
    _family("segmenter", "Give each pixel a class.", other="train test demo"),
    _family("isegmenter", "Give each pixel an instance.", other="train test demo"),
    _family("tag", "Give an image several labels.", other="train test valid"),
    _family("super", "Enlarge images (super-resolution).", other="train test valid"),
    _family("writing", "Turn an image into another, such as a scan into a clean page.", other="train test valid"),
    _family("captcha", "Read short text, such as a plate or a meter.", other="train test valid"),
    _family("compare", "Rank images, by comparing them in pairs.", other="train valid sort"),
    _family("swag", "Find one box in an image.", other="train test"),
]
OTHER_TASKS: dict[str, str | LazyGroup] = {
    **{str(family.name): family for family in OTHER_FAMILIES},
    "3d": "other.anaglyph",
    "imtest": "other.imtest",
}
TOOLS = [
    "partial",
    "average",
    "denormalize",
    "normalize",
    "reset",
    "rgbgr",
    "rescale",
    "statistics",
    "ops",
    "visualize",
]
COMMANDS: dict[str, str | LazyGroup] = {
    **{str(family.name): family for family in FAMILIES},
    "detect": "presets.detect",
    "classify": "classifier.classify",
    "nightmare": "nightmare.nightmare",
    **{tool: f"tools.{tool}" for tool in TOOLS},
    "export": "export.export",
    "download": "download.download",
    "speed": "machine.speed",
    "version": "machine.version",
    **OTHER_TASKS,
}


class Darknet(Root):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, others in ("Commands", False), ("Other tasks", True):
            commands = {name: self.get_command(ctx, name) for name in self.table if (name in OTHER_TASKS) == others}
            room = formatter.width - 6 - max(map(len, commands))
            with formatter.section(title):
                formatter.write_dl([(name, each.get_short_help_str(room)) for name, each in commands.items() if each])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # The reader has seen enough. Click leaves quietly.
        except KeyboardInterrupt:
            note("\nInterrupted.")
            ctx.exit(130)
        except DarknetError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            raise click.ClickException(str(DarknetError(error.strerror or str(error), error.filename))) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from error


darknet = Darknet(
    COMMANDS,
    name="darknet",
    help="Train and run Darknet networks. Flags take one dash or two, and may stand anywhere on the line.",
    params=[
        click.Option(["-i", "gpu"], type=int, help="Use this GPU, and fail if it cannot be used."),
        click.Option(["-nogpu"], is_flag=True, help="Use the CPU."),
        click.Option(
            ["-threads"],
            type=click.IntRange(1, defaults.MAX_THREADS),
            help="CPU threads.  [default: all that we may use]",
        ),
        click.Option(
            ["-precision"],
            type=click.Choice(["fp32", "half", "int8"]),
            help="Arithmetic.  [default: fp32 on the CPU, half on a GPU]",
        ),
        click.Option(["-log"], type=FILE, callback=start_log, help="Append all that is printed to this file too."),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 120},
)


def main(argv: Sequence[str] | None = None) -> None:
    # Collecting while modules load, and again as they unload, would be a fifth of a short command's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    # Nothing here needs BLAS, whose threads would spin on our cores as NumPy and OpenCV load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names in any script survive a redirection, and so do file names that are not valid text.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with unwinding_on_signals(), closing_log():
        darknet.main(argv, prog_name="darknet", windows_expand_args=False)
