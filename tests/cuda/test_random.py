import pytest

import tensorlab as torch

pytestmark = pytest.mark.usefixtures("gpus")


def draw(device):
    return torch.rand(4, device=device).tolist()


def test_manual_seed_takes_the_current_gpu_and_all_takes_every_one():
    host_seed = torch.initial_seed()
    torch.cuda.manual_seed_all(1)
    first = draw(0)
    with torch.cuda.device(1):
        torch.cuda.manual_seed(2)
    assert [each.initial_seed() for each in torch.cuda.default_generators] == [1, 2]
    assert (torch.cuda.initial_seed(), torch.initial_seed()) == (1, host_seed)
    torch.cuda.manual_seed(1)
    assert draw(0) == first != draw(1)


def test_a_saved_state_repeats_the_draws():
    one, every = torch.cuda.get_rng_state(1), torch.cuda.get_rng_state_all()
    assert (one.dtype, one.device.type) == (torch.uint8, "cpu")
    expected = [draw(0), draw(1)]
    torch.cuda.set_rng_state(one, "cuda:1")
    assert draw(1) == expected[1]
    torch.cuda.set_rng_state_all(every)
    assert [draw(0), draw(1)] == expected


def test_seed_all_gives_every_gpu_one_new_seed():
    torch.cuda.manual_seed_all(1)
    torch.cuda.seed_all()
    first, second = (each.initial_seed() for each in torch.cuda.default_generators)
    assert first == second != 1


def test_with_no_gpu_seeding_does_nothing(monkeypatch):
    monkeypatch.setattr("tensorlab._backends.registry._real_cards", tuple)
    with torch.cuda.simulate(0):
        torch.cuda.manual_seed(0)
        torch.cuda.manual_seed_all(0)
        torch.cuda.seed_all()
        assert torch.cuda.get_rng_state_all() == []
