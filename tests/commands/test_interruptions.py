"""Signals, forks and a lack of memory: nothing hangs, goes wrong later or is left behind."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from darknet_cli import Detector
from darknet_cli.backends import host_memory
from tests.commands import squares
from tests.commands.squares import GREEN, RED, save, scene, write_lines

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and fork")
RUN = [sys.executable, "-m", "darknet_cli", "detector"]


@posix_only
def test_a_signal_closes_the_json_of_test(darknet):
    command = [*RUN, "test", *squares.detector(), "-out", "out.json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), f"{save('a.png', scene((RED, 0, 0)))}\n".encode())
        while not Path("out.json").exists() or "red" not in Path("out.json").read_text():
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert len(json.loads(Path("out.json").read_text())) == 1


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_valid_leaves_no_scratch_folder_for_good(darknet, name):
    write_lines("list.txt", [save("a.png", scene())] * 10_000)
    write_lines("one.txt", ["a.png"])
    with subprocess.Popen([*RUN, "valid", *squares.detector(eval="coco")]) as process:
        while not list(Path().glob("results/.unfinished-*/**/*.json")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        darknet("detector", "valid", *squares.detector(valid="one.txt", eval="coco"))
        assert len(list(Path("results").iterdir())) == 2  # A live run's folder stays.
        process.send_signal(getattr(signal, name))
        process.send_signal(signal.SIGCONT)
    if name == "SIGKILL":
        darknet("detector", "valid", "net.data", "net.cfg", "net.weights")
    assert [path.name for path in Path("results").iterdir()] == ["coco_results.json"]


def test_an_interrupt_at_any_call_inside_detect_spoils_no_later_one(darknet):
    detector = Detector(*squares.detector()[1:])
    calls = [(scene((RED, 1, 1), (GREEN, 3, 0, 200)), 0.1), (scene((GREEN, 2, 2), (RED, 0, 0, 200)).repeat(2, 1), 0.6)]
    expected = [detector.detect(*call) for call in calls]
    assert all(expected)

    def interrupt_at(nth):
        events = itertools.count()

        def hook(frame, event, argument):
            # Python runs signal handlers as a function starts and after a call returns.
            if event != "c_call" and next(events) == nth:
                raise KeyboardInterrupt

        sys.setprofile(hook)

    for nth, after in ((nth, after) for nth in itertools.count() for after in (0, 1)):
        detector.detect(*calls[0])
        try:
            interrupt_at(nth)
            detector.detect(*calls[1])
            sys.setprofile(None)
            break
        except KeyboardInterrupt:
            assert detector.detect(*calls[after]) == expected[after]
    assert nth > 50


@posix_only
def test_a_batch_runs_in_a_child_forked_after_opencv_has_started_its_threads(darknet):
    squares.detector()
    script = f"""
import os, signal, cv2, numpy
cv2.setNumThreads(4)
cv2.resize(numpy.zeros((2000, 2000, 3), "u1"), (1500, 1500))
if (child := os.fork()) == 0:
    signal.alarm(200)
    from darknet_cli import Detector
    found = Detector("net.cfg", "net.weights").detect_batch([{save("a.png", scene((RED, 0, 0)))!r}] * 40)
    os._exit(list(map(len, found)) != [1] * 40 or cv2.getNumThreads() != 4)
assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_free_memory_is_the_least_of_the_machines_and_the_containers(tmp_path):
    write_lines(tmp_path / "proc/meminfo", ["MemTotal:  9000 kB", "MemAvailable:    5000 kB"])
    write_lines(tmp_path / "sys/fs/cgroup/memory.stat", ["anon 1000", "file 2000", "anon_thp 0"])
    for limit, free in ("max", 5000 * 1024), (9000, 8000):
        write_lines(tmp_path / "sys/fs/cgroup/memory.max", [limit])
        assert host_memory.free_bytes(tmp_path) == free
