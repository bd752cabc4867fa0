"""Whole models reach the losses on a GPU that they reach on the CPU, and in PyTorch."""

import pytest

import tensorlab
from tests.devices import models


def losses(torch, model, devices, steps):
    step = models.trainer(torch, *model(torch, *devices))
    return [step().item() for _ in range(steps)]


def test_the_digits_classifier_split_over_two_gpus(cuda):
    torch = pytest.importorskip("torch")
    pytest.importorskip("sklearn")
    found = losses(tensorlab, models.digits_classifier, ["cuda:0", cuda], 30)
    assert found[-1] < found[0] / 4
    for library in (tensorlab, torch):
        expected = losses(library, models.digits_classifier, ["cpu", "cpu"], 30)
        assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("model", [models.cnn, models.gpt])
def test_a_model_trains_as_in_pytorch(cuda, model):
    expected = losses(pytest.importorskip("torch"), model, ["cpu"], 4)
    assert losses(tensorlab, model, [cuda], 4) == pytest.approx(expected, rel=1e-3)
