"""`darknet_cli.darknet`, called as scripts for darknet.py call it."""

import ctypes

import numpy as np
import pytest

from darknet_cli import DarknetError
from darknet_cli import darknet as bindings
from tests.commands import squares
from tests.commands.squares import BLUE, GREEN, RED, save, scene

TWO = scene((BLUE, 0, 2, 250), (RED, 3, 0))


class TestScripts:
    @pytest.fixture(autouse=True)
    def load(self, darknet):
        data, cfg, weights = squares.detector()
        self.network, self.names, self.colours = bindings.load_network(cfg, data, weights, batch_size=1)
        self.rgb = TWO[..., ::-1].copy()

    def test_a_typical_script(self, capfd):
        image = bindings.make_image(bindings.network_width(self.network), bindings.network_height(self.network), 3)
        bindings.copy_image_from_bytes(image, self.rgb.tobytes())
        detections = bindings.detect_image(self.network, self.names, image, thresh=0.25)
        bindings.free_image(image)
        assert detections == [("blue", "97.15", (8, 40, 16, 16)), ("red", "98.2", (56, 8, 16, 16))]
        assert bindings.bbox2points(detections[0][2]) == (0, 32, 16, 48)
        assert bindings.draw_boxes(detections, self.rgb, self.colours) is self.rgb
        assert tuple(self.rgb[44, 0]) == self.colours["blue"]
        bindings.print_detections(detections)
        assert capfd.readouterr().out == "\nObjects:\nblue: 97.15%\nred: 98.2%\n"

    def test_the_older_detect_image_takes_meta(self):
        image, meta = bindings.load_image(save("a.png", TWO)), bindings.load_meta(b"net.data")
        found = bindings.detect_image(self.network, meta, image, 0.5, 0.5, 0.45, False)
        assert [name for name, *_ in found] == [b"red", b"blue"]
        assert found[0][1:] == (pytest.approx(0.982014), (56, 8, 16, 16))
        with pytest.raises(DarknetError, match="2 class names, but the network has 3"):
            bindings.detect_image(self.network, self.names[:2], image)

    def test_hank_ais_additions(self, capfd):
        bindings.set_output_stream(b"output.log")
        bindings.set_verbose(True)
        bindings.show_version_info()
        assert capfd.readouterr().out == f"darknet-cli {bindings.version_short().decode()}\n"
        sizes = [ctypes.c_int() for _ in range(3)]
        bindings.network_dimensions(self.network, sizes[0], ctypes.byref(sizes[1]), ctypes.pointer(sizes[2]))
        assert [size.value for size in sizes] == [64, 64, 3]
        image = bindings.load_image(save("a.png", TWO).encode(), 0, 0, 3)
        for change, names in (bindings.add_skipped_class, ["blue"]), (bindings.del_skipped_class, ["blue", "red"]):
            change(self.network, RED)
            assert [name for name, *_ in bindings.detect_image(self.network, self.names, image)] == names

    def test_step_by_step(self):
        image, count = bindings.load_image(save("a.png", TWO).encode(), 0, 0), ctypes.pointer(ctypes.c_int(0))
        bindings.predict_image(self.network, image)
        boxes = bindings.get_network_boxes(self.network, 128, 64, 0.5, 0.5, None, 0, count, 0)
        bindings.do_nms_sort(boxes, count[0], 3, 0.45)
        assert count[0] == 2
        assert bindings.remove_negatives(boxes, self.names, count[0])[0] == (
            "red",
            pytest.approx(0.982014),
            (112, 8, 32, 16),
        )

    def test_a_classifiers_outputs(self):
        network = bindings.load_net(*squares.classifier()[1:], 0)
        image = bindings.load_image(save("a.png", np.full((8, 16, 3), (0, 0, 255), np.uint8)), 0, 0)
        for predict, red in ((bindings.predict_image, 4), (bindings.predict_image_letterbox, 2)):  # Half is grey.
            assert predict(network, image)[0] == pytest.approx(np.exp(red) / (np.exp(red) + 2), abs=1e-5)

    def test_a_batch_of_floats(self):
        planar = (
            np.ascontiguousarray(np.stack([self.rgb, scene((GREEN, 1, 1))]).transpose(0, 3, 1, 2), np.float32) / 255
        )
        images = bindings.IMAGE(
            640, 480, 3, planar.ctypes.data_as(bindings.POINTER(bindings.c_float))
        )  # Not their size.
        names = []
        for pair in bindings.network_predict_batch(self.network, images, 2, 64, 64, 0.25, 0.5, None, 0, 0):
            bindings.do_nms_obj(pair.dets, pair.num, 3, 0.45)
            names.append([name for name, _, _ in bindings.remove_negatives(pair.dets, self.names, pair.num)])
        assert names == [["red", "blue"], ["green"]]

    def boxes(self, network=None):
        count = ctypes.pointer(ctypes.c_int(0))
        return bindings.get_network_boxes(network or self.network, 64, 64, 0.5, 0.5, None, 0, count, 0), count[0]

    def test_the_fields_of_a_detection(self):
        planar = np.ascontiguousarray(self.rgb.transpose(2, 0, 1), np.float32) / 255
        bindings.predict(self.network, (ctypes.c_float * planar.size)(*planar.flat))
        boxes, count = self.boxes()
        red, blue = (boxes[index] for index in range(count))
        assert (red.bbox.x, red.bbox.y, red.bbox.w, red.bbox.h, red.classes) == (56, 8, 16, 16, 3)
        assert red.prob == pytest.approx([0.982014, 0, 0])
        assert (blue.best_class_idx, blue.objectness) == (BLUE, pytest.approx(0.971543, abs=1e-4))

    def test_nms_by_objectness_lets_a_box_without_a_class_win(self, tmp_path):
        cfg = tmp_path / "net.cfg"
        cfg.write_text(cfg.read_text().replace("anchors=16,16", "anchors=64,64"))
        network, image = bindings.load_net(cfg, "net.weights"), scene((RED, 1, 1))
        image[16:32, 32:48] = 110  # Brighter in all than the red cell, but of no colour.
        bindings.predict_image(network, bindings.load_image(save("a.png", image)))
        for suppress, scores in (bindings.do_nms_sort, [0.982014, 0, 0]), (bindings.do_nms_obj, [0, 0, 0]):
            boxes, count = self.boxes(network)
            suppress(boxes, count, 3, 0.45)
            assert [each.prob for each in boxes] == [pytest.approx(scores)]

    def test_an_images_floats_can_be_read_and_changed(self):
        image = bindings.make_image(64, 64, 3)
        bindings.copy_image_from_bytes(image, self.rgb.ctypes.data_as(bindings.c_char_p))
        floats = np.ctypeslib.as_array(image.data, (3, 64, 64))
        assert floats == pytest.approx(self.rgb.transpose(2, 0, 1) / 255)
        boxed = np.ctypeslib.as_array(bindings.letterbox_image(image, 96, 64).data, (3, 64, 96))
        assert boxed == pytest.approx(np.pad(floats, ((0, 0), (0, 0), (16, 16)), constant_values=0.5))
        floats[RED] = 0
        assert [name for name, _, _ in bindings.detect_image(self.network, self.names, image)] == ["blue"]

    def test_pjreddies_module(self):
        meta, wide = bindings.load_meta(b"net.data"), save("a.png", scene((GREEN, 3, 1), size=(64, 32)))
        detections = bindings.detect(self.network, meta, wide.encode(), thresh=0.6)
        assert detections == [(b"green", pytest.approx(0.982014), (56, 24, 16, 16))]
        with pytest.raises(DarknetError, match="a detector"):
            bindings.classify(self.network, meta, bindings.load_image(wide))
        classifier = bindings.load_net(*squares.classifier()[1:], 0)
        assert bindings.classify(classifier, meta, bindings.load_image(wide))[0][0] == b"green"


def test_fast_nms_prefers_the_lower_box():
    high, low, apart = (("a", 0, 0.5, box) for box in [(20, 20, 10, 10), (20, 22, 20, 20), (90, 5, 10, 10)])
    assert bindings.non_max_suppression_fast([high, apart, low], 0.9) == [low, apart]
    assert bindings.non_max_suppression_fast([], 0.9) == []
