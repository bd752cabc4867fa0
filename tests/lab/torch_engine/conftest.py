import pytest

from tensorlab.lab.sources import source_named


@pytest.fixture
def torch_gpus():
    """Two simulated GPUs inside PyTorch, with nobody watching."""
    with source_named("torch").simulate(2):
        yield
