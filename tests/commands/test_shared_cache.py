"""The compiled-code cache, as commands meet it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.commands import squares
from tests.commands.squares import RED, save, scene, write_lines


def test_a_shared_damaged_or_unusable_cache_changes_no_result(darknet):
    data, cfg, _ = squares.classifier()
    write_lines(cfg, ["[net]", "width=4", "height=4", "channels=3", "[maxpool]", "size=2", "stride=2"])
    write_lines("list.txt", [save("a.png", scene((RED, 0, 0)))])
    line = ["classifier", "test", data, cfg]
    expected = darknet(*line).out

    def run(*caches):
        command = [sys.executable, "-m", "darknet_cli", *line]
        environments = [os.environ | {"DARKNET_CACHE": str(Path(cache).absolute())} for cache in caches]
        processes = [subprocess.Popen(command, env=each, stdout=-1, stderr=-1, text=True) for each in environments]
        outs, errs = zip(*(process.communicate() for process in processes), strict=True)
        assert set(outs) == {expected}, errs
        return ["Compiling" in err for err in errs]

    assert any(run("cache", "cache"))
    assert run("cache") == [False]
    for file in Path("cache").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert run("cache", "list.txt/cache") == [True, True]
