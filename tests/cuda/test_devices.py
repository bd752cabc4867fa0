import pytest

import tensorlab as torch

pytestmark = pytest.mark.usefixtures("gpus")


def test_cards_describe_themselves():
    with torch.cuda.simulate("T4:1GiB,H100"):
        assert torch.cuda.is_available() and torch.cuda.is_simulated()
        assert torch.cuda.device_count() == 2
        assert torch.cuda.get_device_name() == "Tesla T4"
        assert torch.cuda.get_device_properties("cuda:0").total_memory == 2**30
        assert torch.cuda.get_device_capability(torch.device("cuda", 1)) == (9, 0)
        assert not torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.cuda.device(1):
            assert torch.cuda.is_bf16_supported(including_emulation=False)


@pytest.mark.parametrize(("spec", "direct"), [("2xA100", True), ("2xRTX4090", False)])
def test_peer_access(spec, direct):
    with torch.cuda.simulate(spec):
        assert torch.cuda.can_device_access_peer(0, 1) == direct
        assert not torch.cuda.can_device_access_peer(0, 0)


def test_cuda_means_the_current_gpu():
    with torch.cuda.device("cuda:1"):
        made = torch.tensor([1.0], device="cuda")
        with torch.cuda.device(None), torch.cuda.device(-1):
            assert torch.cuda.current_device() == 1
    assert (made.device.index, torch.cuda.current_device()) == (1, 0)
    with torch.cuda.device_of(made), torch.cuda.device_of(made.cpu()):
        assert torch.cuda.current_device() == 1
    torch.cuda.set_device(1)
    assert torch.tensor([1.0]).cuda().device.index == 1


def test_a_bad_device_changes_nothing():
    with pytest.raises(RuntimeError, match="invalid device ordinal"), torch.cuda.device(2):
        pass
    with pytest.raises(ValueError, match="Expected a cuda device"):
        torch.cuda.set_device("cpu")
    assert torch.cuda.current_device() == 0


def test_a_tensor_that_outlives_its_simulation_can_only_come_home():
    with torch.cuda.simulate(1):
        survivor = torch.tensor([1.0, 1.0], device="cuda")
    assert survivor.cpu().tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="simulat"):
        survivor + 1
    del survivor
    assert torch.cuda.memory_allocated() == 0


def test_typed_constructors_use_the_current_gpu():
    with torch.cuda.device(1):
        floats, longs = torch.cuda.Tensor([1, 2]), torch.cuda.LongTensor([1, 2])
    assert (floats.dtype, longs.dtype) == (torch.float32, torch.int64)
    assert floats.device == longs.device == torch.device("cuda:1")
    assert isinstance(floats, torch.cuda.FloatTensor)
    assert not isinstance(floats.cpu(), torch.cuda.FloatTensor)
