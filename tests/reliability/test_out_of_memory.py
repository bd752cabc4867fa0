import gc
import itertools
from contextlib import nullcontext

import pytest

import tensorlab as torch
from tensorlab import lab
from tensorlab._backends import registry
from tests.reliability.training import (
    Intricate,
    Plain,
    Training,
    assert_lab_agrees,
    current_modes,
    memory_levels,
)


@pytest.fixture
def no_collector():
    """What only the cycle collector would free counts as a leak: a retry needs it at once."""
    gc.disable()
    yield
    gc.enable()


def fails_at(number, work):
    """Whether `work()` ran out of memory, on a card that refuses one of its allocations."""
    card, counter = registry.gpu_at(0), itertools.count()

    def claim(nbytes):
        if next(counter) == number:
            raise card.out_of_memory(nbytes)
        return type(card).claim(card, nbytes)

    card.claim = claim
    try:
        work()
    except torch.OutOfMemoryError:
        return True
    finally:
        del card.claim
    assert next(counter) <= number, "the error was swallowed"
    return False


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("model", [Plain, Intricate])
def test_nothing_leaks_whichever_allocation_fails(gpus, no_collector, model, watched):
    with lab.record() if watched else nullcontext() as run:
        training = Training(model)
        modes, levels, gradients = current_modes(), memory_levels(), training.first_gradients()
        for number in itertools.count():
            training.restart()
            assert memory_levels() == levels, number
            if not fails_at(number, training.step):
                break
            assert current_modes() == modes
            if watched:
                assert_lab_agrees(run)
            training.step()
            assert training.first_gradients() == gradients
    assert number > 15


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "Adagrad", "Adamax", "NAdam", "RAdam", "RMSprop", "ASGD"]
)
def test_an_optimizer_step_that_ran_out_can_be_taken_again(gpus, name):
    options = {"momentum": 0.9} if name == "SGD" else {}
    training = Training(optimizer=lambda p, lr: getattr(torch.optim, name)(p, lr, **options))

    def weights():
        return [parameter.tolist() for parameter in training.model.parameters()]

    training.step()
    training.step()
    expected = weights()
    for number in itertools.count():
        training.first_gradients()
        if not fails_at(number, training.optimizer.step):
            break
        training.step()
        training.step()
        assert weights() == expected, number
    assert number > 0
