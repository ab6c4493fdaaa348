import subprocess
import sys

import click
import pytest

from darknet_cli.cli.main import COMMANDS, FAMILIES
from darknet_cli.cli.main import darknet as root
from tests.commands import squares
from tests.commands.squares import RED

RUN = [sys.executable, "-m", "darknet_cli"]


@pytest.fixture
def files(darknet):
    """The square scores 0.98."""
    return (*squares.detector(), squares.save("a.png", squares.scene((RED, 1, 2))))


@pytest.mark.parametrize(
    "line",
    [
        "detector test {} {} {} {} -ext_output -thresh 0.9",
        "-ext_output -thresh .9 -nogpu detector test {} {} {} {}",
        "detector -dont_show -thresh 0.9 test {} -ext_output {} {} {}",
        "detector test --ext-output --thresh=0.9 {} {} {} {} -i -1",
        "detector test {} {} {} {} --ext_output -thresh 0.9 -thresh 0.99 -dontshow",
        "-classes red detector test -ext_output -- {} {} {} {}\r",
        "detector test {} {} {} {} \u2013ext_output \u2014thresh 0.9",
        "detector test {} {} {} {} -ext_output -clear 1",
        "detector test {} {} {} {} -ext_output -w 640 -h 480 -fps 30 -http_post_host localhost",
    ],
)
def test_flags_stand_anywhere(darknet, files, line):
    assert "red: 98%\t(left_x:" in darknet(*line.format(*files).split(" ")).out


def test_a_flags_value_is_not_taken_for_a_command(darknet, files, tmp_path):
    darknet("-out_dir", "yolo", "-out", "detect", "detector", "test", *files)
    assert (tmp_path / "yolo/a.png").exists()
    assert (tmp_path / "detect").exists()


def test_a_siblings_flag_is_accepted_with_a_note(darknet, files):
    outcome = darknet("detector", "-points", "11", "test", *files, "-mjpeg_port", "-1")
    assert "red: 98%" in outcome.out
    assert "-points has no effect on `detector test`" in outcome.err
    assert "Device: " in outcome.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detector test a b -tresh .5", "Did you mean -thresh?"),
        ("-tresh .5 detector test a b", "Did you mean -thresh?"),
        ("detector tset a b", "Did you mean 'test'?"),
        ("detectr test a b -thresh .5", "Did you mean 'detector'?"),
        ("detector test a b -thresh", "-thresh needs a value"),
        ("detector test a b -thresh 25", "not in the range"),
        ("detector test a b -thresh nan", "not a number"),
        ("detector test a b -ext_output=1", "takes no value"),
        ("detector test a", "Missing argument 'CFG'"),
        ("detector calc_anchors a", "-width"),
        ("detector map a b -points 1", "at least 2"),
        ("detector", "calc_anchors"),
    ],
)
def test_usage_errors(darknet, line, message):
    assert message in darknet(*line.split(), status=2).err


def test_every_verb_has_help(darknet):
    for name, entry in COMMANDS.items():
        for line in [[name]] if isinstance(entry, str) else [[name, verb] for verb in entry.table]:
            assert f"Usage: darknet {' '.join(line)} " in darknet("-h", *line).out


def test_a_flag_is_a_switch_in_all_of_a_family_or_in_none():
    ctx = click.Context(root)
    for family in FAMILIES:
        options = [option for verb in family.table for option in family.get_command(ctx, verb).params]
        kinds = {
            (name, option.is_flag) for option in options if isinstance(option, click.Option) for name in option.opts
        }
        assert len(kinds) == len(dict(kinds)), family.name


@pytest.mark.parametrize("line", ["-h", "detector train -h", "detector test -tresh 1", "classifier valid", "rnn x"])
def test_help_and_usage_errors_import_nothing_heavy(line):
    done = subprocess.run([RUN[0], "-X", "importtime", *RUN[1:], *line.split()], capture_output=True, text=True)
    modules = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "click" in modules
    assert not modules & {"numpy", "numba", "cv2", "tqdm"}


def test_bad_input_is_one_message(darknet, files):
    assert darknet("detector", "test", "no.data", *files[1:], status=1).err == "Error: no.data: no such file\n"
    assert darknet("detector", "test", *files, "-out", ".", status=1).err.endswith("Error: .: Is a directory\n")


def test_a_closed_pipe_is_quiet(files):
    process = subprocess.Popen([*RUN, "detector", "test", *files], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    errors = process.communicate()[1]
    assert b"Device: " in errors
    assert b"pipe" not in errors.lower()


def test_version(darknet):
    assert darknet("version").out.startswith("darknet-cli 0.")
    assert darknet("--version").out == darknet("version").out


def test_speed(darknet, files):
    out = darknet("speed", "net.cfg", "3", "-benchmark_layers").out
    assert "\n3 evals, " in out
    assert "   0 conv" in out
    each, rate = (float(line.split()[1]) for line in out.splitlines() if line.startswith("Speed: "))
    assert each == pytest.approx(1 / rate, abs=1e-6)


@pytest.mark.parametrize(
    "line",
    [
        "detector -gpus 0 -verbose -dont_show test {0} {1} {2} {3}",
        "detector test {1} {2} {0} {3} --no-colour --threshold 0.9 --nms-thresh=0.3 --noshow --trace",
        "detector test {0} {1} {2} {3} -check_mistakes",
    ],
)
def test_other_forks_lines(darknet, files, line):
    assert "red: 98%" in darknet(*line.format(*files).split()).out


@pytest.mark.parametrize(("flag", "is_kept"), [("-skip-classes=1-2", True), ("--skip-classes=blue,0-1", False)])
def test_skipped_classes(darknet, files, flag, is_kept):
    assert ("red: 98%" in darknet("detector", "test", *files, flag).out) == is_kept


def test_a_log_gets_output_and_errors(darknet, files, tmp_path):
    assert "red: 98%" in darknet("detector", "-log", "output.log", "test", *files).out
    darknet("detector", "test", "no.data", *files[1:], "--log=output.log", status=1)
    darknet("version")
    log = (tmp_path / "output.log").read_text()
    assert "Device: " in log
    assert log.endswith("red: 98%\nError: no.data: no such file\n")
    assert "no log file" in darknet("detector", "test", "-log", *files, status=2).err
