import numpy as np
import pytest

from tests.data.samples import voc_folder, voc_xml, write, yolo_folder
from yolo_engine import InputError
from yolo_engine.anchors import box_sizes, current_anchors, head_settings
from yolo_engine.anchors.grid import grid_loss
from yolo_engine.darknet import Architecture
from yolo_engine.data import load_dataset

NET = "[net]\nwidth=64\nheight=32\nchannels=3\n"
FEEDER = "[convolutional]\nsize=1\nactivation=linear\nstride={}\nfilters={}\n"
REGION = NET + FEEDER.format(16, 14) + "[region]\nclasses=2\nnum=2\nanchors=1,1, 4,2\n"
HEAD = "[yolo]\nclasses=2\nnum=3\nanchors=4,4, 16,16, 64,32\nmask={}\n"
YOLO = (
    NET
    + FEEDER.format(16, 7)
    + HEAD.format(2)
    + "[route]\nlayers=0\n[upsample]\n"
    + FEEDER.format(1, 7)
    + HEAD.format(1)
)
V1 = NET + FEEDER.format(32, 1) + "[connected]\noutput=48\nactivation=linear\n[detection]\nclasses=2\nside=2\nnum=2\n"
ANCHORS = np.array([[0.1, 0.25], [0.5, 0.75]])


def test_sizes_need_no_images_and_leave_out_difficult_boxes(tmp_path):
    objects = [("cat", (0, 0, 20, 10), False), ("cat", (0, 0, 5, 5), True)]
    dataset = load_dataset(write(tmp_path / "Annotations" / "a.xml", voc_xml(objects)).parents[1])
    assert box_sizes(dataset).tolist() == [[0.5, 0.5]]
    assert box_sizes(dataset, letterbox=(100, 100)).tolist() == [[0.5, 0.25]]
    assert box_sizes(dataset, letterbox=(400, 100)).tolist() == [[0.25, 0.5]]


def test_letterboxing_measures_images_whose_labels_give_no_size(tmp_path):
    yolo, voc = (
        box_sizes(load_dataset(form(tmp_path / form.__name__)), (32, 32)) for form in (yolo_folder, voc_folder)
    )
    np.testing.assert_allclose(yolo, voc)


def test_region_anchors_are_in_cells():
    architecture = Architecture.from_text(REGION)
    assert head_settings(ANCHORS, architecture) == [{"anchors": "0.4000,0.5000, 2.0000,1.5000", "num": "2"}]
    assert current_anchors(architecture).tolist() == [[0.25, 0.5], [1, 1]]


def test_yolo_anchors_are_in_pixels_with_the_smallest_on_the_finest_grid():
    coarse, fine = head_settings(ANCHORS, Architecture.from_text(YOLO))
    assert (coarse, fine["mask"]) == ({"mask": "1", "anchors": "6.4,8, 32,24", "num": "2"}, "0")


def test_yolov1_has_no_anchors():
    with pytest.raises(InputError, match="uses no anchors"):
        head_settings(ANCHORS, Architecture.from_text(V1))


@pytest.mark.parametrize(("cfg", "shared_cells", "unmasked"), [(V1, 3, 0), (REGION, 2, 0), (YOLO, 1, 1)])
def test_objects_lost_to_the_grid(cfg, shared_cells, unmasked, tmp_path):
    rows = ["0 .3 .3 .25 .5", "1 .31 .31 .25 .5", "0 .3 .3 .9 .9", "0 .3 .3 .05 .1", "0 1 1 .25 .5"]
    write(yolo_folder(tmp_path) / "labels" / "c.txt", "\n".join(rows))
    write(tmp_path / "labels" / "a.txt", rows[0])
    assert grid_loss(load_dataset(tmp_path), Architecture.from_text(cfg)) == (7, shared_cells, unmasked)
