import pytest

from darknet_cli.errors import DarknetError
from tests.heads.geometry import write_tree
from tests.heads.harness import architecture

CONVOLUTION = "[convolutional]\nfilters=18\n"  # Lines 5 and 6.


@pytest.mark.parametrize(
    ("layers", "line", "message"),
    [
        ("[yolo]\nclasses=2\nnum=3\n", 6, "filters=18 should be filters=21: the [yolo] on line 7 needs 3 anchors"),
        ("[yolo]\nclasses=1\nnum=3\nmask=1,2\n", 6, "should be filters=12"),
        ("[Gaussian_yolo]\nclasses=1\nnum=3\n", 6, "should be filters=30"),
        ("[region]\nnum=5\n", 6, "should be filters=125"),
        ("[iseg]\nclasses=3\nids=4\n", 6, "should be filters=7"),
        ("[maxpool]\n[yolo]\n", 8, "= 25 values from the layer before it, which gives 18"),
        ("[connected]\noutput=9\n[detection]\ncoords=4\nclasses=20\nnum=2\n", 8, "should be output=1470"),
        ("[detection]\ncoords=4\nclasses=20\n", 7, "square grid of 25 values a cell"),
        ("[detection]\nside=2\n", 7, "needs coords=4"),
        ("[detection]\ncoords=4\nforced=1\n", 9, "needs num=2"),
        ("[yolo]\nnum=3\nmask=3\n", 9, "names anchor 3, but num=3 ends at 2"),
        ("[yolo]\nnum=3\nanchors=1,2,3,4\nclasses=1\n", 9, "anchors= lists only 2"),
        ("[yolo]\niou_loss=CIoU\n", 8, "did you mean ciou?"),
        ("[region]\nbackground=1\n", 8, "background= in [region] is not supported"),
        ("[region]\ncoords=8\n", 8, "at most 4"),
        ("[region]\nclasses=13\ntree=TREE\n", 9, "has 11 nodes, but classes=13"),
        ("[avgpool]\n[softmax]\ntree=TREE\n", 8, "= 11 values"),
        ("[softmax]\ngroups=5\n", 8, "does not divide"),
        ("[contrastive]\n", 7, "needs yolo_layer="),
        ("[contrastive]\nyolo_layer=-1\n", 8, "must name a [yolo] layer"),
        ("[yolo]\nclasses=1\nnum=3\n[maxpool]\nstride=2\n[contrastive]\nyolo_layer=1\n", 12, "needs 4 x 4 pixels"),
        ("[yolo]\nclasses=1\nnum=3\ncounters_per_class=4,5\n", 10, "has 2 numbers for classes=1"),
    ],
)
def test_mistakes_are_named_with_their_line(layers, line, message, tmp_path):
    with pytest.raises(DarknetError) as caught:
        architecture(CONVOLUTION + layers.replace("TREE", str(write_tree(tmp_path))), (1, 4, 4, 3)).check_trainable()
    assert message in caught.value.message
    assert caught.value.line == line


def test_a_mask_beyond_num_takes_the_listed_anchors_with_a_warning():
    read = architecture(CONVOLUTION + "[yolo]\nclasses=13\nnum=1\nmask=1\nanchors=1,2,3,4\n", (1, 4, 4, 3))
    assert read.heads[0].anchors.tolist() == [[1, 2], [3, 4]]
    assert [warning.line for warning in read.warnings] == [9]
