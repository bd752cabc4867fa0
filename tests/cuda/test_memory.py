import pytest

import tensorlab as torch
from tensorlab._backends import registry

pytestmark = pytest.mark.usefixtures("gpus")

MIB = 2**20


def block(nbytes, device="cuda"):
    return torch.cuda.ByteTensor(nbytes, device=device)


def test_counters_follow_a_tensor_on_its_own_gpu():
    tensor = block(1000, "cuda:1")
    view = tensor.detach()
    del tensor
    assert [torch.cuda.memory_allocated(index) for index in (0, 1)] == [0, 1024]
    del view
    assert (torch.cuda.memory_allocated(1), torch.cuda.max_memory_allocated(1)) == (0, 1024)
    assert torch.cuda.memory_reserved(1) == 2 * MIB
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_reserved(1), torch.cuda.max_memory_reserved(1)) == (0, 2 * MIB)


def test_a_reset_starts_the_peak_from_what_is_alive():
    _kept = block(512)
    block(4096)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 512


def test_stats_and_summary():
    _kept = block(100), block(3 * MIB)
    block(600)
    stats = torch.cuda.memory_stats()
    expected = {
        "allocated_bytes.small_pool.current": 512,
        "allocated_bytes.small_pool.peak": 1536,
        "allocated_bytes.all.freed": 1024,
        "requested_bytes.all.current": 3 * MIB + 100,
        "reserved_bytes.large_pool.current": 20 * MIB,
        "inactive_split_bytes.all.current": 19 * MIB - 512,
        "allocation.all.allocated": 3,
        "segment.all.current": 2,
        "num_ooms": 0,
    }
    assert {key: stats[key] for key in expected} == expected
    rows = [row.split() for row in torch.cuda.memory_summary(abbreviated=True).splitlines()]
    assert ["Allocations", "2", "3", "3", "1"] in rows
    torch.cuda.reset_accumulated_memory_stats()
    assert torch.cuda.memory_stats()["allocation.all.allocated"] == 0


def test_free_memory_falls_by_whole_segments():
    free, total = torch.cuda.mem_get_info()
    block(1)
    assert free < total
    assert torch.cuda.mem_get_info() == (free - 2 * MIB, total)


def test_a_program_goes_on_after_running_out():
    with torch.cuda.simulate("T4:64MiB"):
        first = block(40 * MIB)
        with pytest.raises(torch.cuda.OutOfMemoryError) as caught:
            block(30 * MIB - 1)
        for words in (
            "CUDA out of memory. Tried to allocate 30.00 MiB.",
            "GPU 0 has a total capacity of 64.00 MiB of which 24.00 MiB is free.",
            "40.00 MiB is allocated",
        ):
            assert words in str(caught.value)
        del first
        _second = block(60 * MIB)
        assert torch.cuda.memory_allocated() == 60 * MIB
        assert torch.cuda.memory_stats()["num_ooms"] == 1


def test_a_fraction_caps_one_card():
    with torch.cuda.simulate("2xT4:64MiB"):
        torch.cuda.set_per_process_memory_fraction(0.25)
        block(16 * MIB), block(40 * MIB, "cuda:1")
        with pytest.raises(torch.OutOfMemoryError, match=r"16\.00 MiB allowed"):
            block(16 * MIB + 1)
        with pytest.raises(ValueError, match="Invalid fraction"):
            torch.cuda.set_per_process_memory_fraction(1.5)
        assert torch.cuda.get_per_process_memory_fraction() == 0.25


def test_with_no_gpu_logging_still_works(monkeypatch):
    monkeypatch.setattr(registry, "_real_cards", tuple)
    with torch.cuda.simulate(0):
        assert not torch.cuda.is_available() and not torch.cuda.is_simulated()
        torch.cuda.empty_cache()
        assert torch.cuda.max_memory_allocated() == 0
        with pytest.raises(RuntimeError, match="No CUDA GPUs"):
            torch.cuda.synchronize()
