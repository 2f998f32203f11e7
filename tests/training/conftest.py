import pytest
import torch

from tests.training.toy import write_dataset


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The toy dataset's .data file. Tests must not change it."""
    return write_dataset(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Quicker for such small networks, and the same in this process as in those that it starts."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
