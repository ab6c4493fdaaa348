"""The cfg files of both forks. All are read and lowered here; upstream.py also runs and trains them all."""

from contextlib import nullcontext

import pytest

from darknet_cli.errors import DarknetError
from tests.layers.upstream import exercise, reduced


def test_every_file_loads_and_no_key_is_unknown_or_refused(shared):
    paths = list((shared / "upstream-cfg").rglob("*.cfg"))
    assert len(paths) == 140
    for path in paths:
        architecture = reduced(path)
        is_broken = path.name == "cspx-p7-mish_hp.cfg"  # Commas are missing from its anchors.
        with pytest.raises(DarknetError, match="anchors= lists only 15") if is_broken else nullcontext():
            architecture.check_trainable()
        assert not [warning for warning in architecture.warnings if "has no key" in warning.message]


@pytest.mark.parametrize(
    "name",
    ["alexeyab/tiny-yolo_xnor", "alexeyab/yolov4-tiny_contrastive", "pjreddie/go", "pjreddie/gru"],
)
def test_a_file_runs_and_trains(shared, name):
    assert exercise(shared / "upstream-cfg" / f"{name}.cfg").startswith("runs and trains")
