import pickle

import numpy as np

from tests.darknet import samples
from tests.inference.networks import write
from tests.runtimes.native.cases import assert_close
from yolo_engine.runtimes.native.model import NativeModel


def test_routes_may_nest_deeper_than_python_recurses(tmp_path):
    depth = 1100
    layers = "[dropout] [logistic] [dropout] " + "[route] layers=0 [logistic] [route] layers=-3,-1 " * (depth - 1)
    architecture, weights = write((layers, 16, 1, 2), tmp_path)
    model = pickle.loads(pickle.dumps(NativeModel(architecture, weights, [len(architecture.layers) - 1])))
    with model.workspace(1) as workspace:
        workspace.input[:] = image = samples.image(architecture)
        workspace.run(None)
        assert_close(workspace.outputs, [np.tile(1 / (1 + np.exp(-image)), (1, depth, 1, 1))], depth)


def test_a_row_that_later_layers_read_is_written_by_one_thread(tmp_path):
    """Threads that shared the padded pool's rows would each compute layer 0, and apply its activation in place."""
    layers = "[conv] filters=4 groups=4 activation=swish [avgpool] [max] size=3 stride=1 padding=4"
    program = NativeModel(*write((layers, 4, 1, 9), tmp_path), [0, 2]).program(3)
    assert program.plan.steps[program.stages[0].length - 1].target.height == 1
