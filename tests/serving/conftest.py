import pytest

from tests.inference.toy import write_model
from tests.serving.client import serving
from yolo_engine import Detector


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return Detector(write_model(tmp_path_factory.mktemp("toy")), device="cpu")


@pytest.fixture(scope="module")
def client(toy):
    with serving(toy) as client:
        yield client
