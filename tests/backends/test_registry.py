import threading

import pytest

from tensorlab._backends import registry
from tensorlab._backends.cpu import HOST
from tensorlab._backends.meta import META
from tensorlab._base.devices import device
from tensorlab._base.modes import modes


@pytest.fixture(autouse=True)
def fresh_process_with_no_gpu(monkeypatch):
    monkeypatch.setattr(registry, "_machine", None)
    monkeypatch.setattr(registry, "_real_cards", tuple)
    monkeypatch.setattr(modes, "gpu_index", 0)
    monkeypatch.delenv("TENSORLAB_SIMULATE", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_each_spelling_finds_its_backend():
    registry.Simulation(2)
    first, second = registry.gpus()
    spellings = [None, "cpu", -1, "meta", "cuda", 1, "cuda:1", device("cuda", 0)]
    expected = [HOST, HOST, HOST, META, first, second, second, first]
    assert [registry.backend_for(each) for each in spellings] == expected


def test_the_default_device_and_the_current_gpu_belong_to_a_thread():
    registry.Simulation(2)
    modes.gpu_index, seen = 1, []

    def look():
        seen.append((registry.backend_for(None).label, registry.backend_for("cuda").label))

    with device("cuda"):
        look()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
    assert seen == [("cuda:1", "cuda:1"), ("cpu", "cuda:0")]


def test_no_gpu_says_how_to_simulate():
    with pytest.raises(RuntimeError, match="TENSORLAB_SIMULATE=2"):
        registry.backend_for("cuda")


def test_a_missing_gpu_says_what_there_is():
    registry.Simulation(2)
    with pytest.raises(RuntimeError, match=r"invalid device ordinal.*cuda:2.*2 x Tesla T4"):
        registry.backend_for("cuda:2")


def test_the_environment_gives_a_spec_and_picks_among_its_cards(monkeypatch):
    monkeypatch.setenv("TENSORLAB_SIMULATE", "T4,H100")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [(gpu.label, gpu.properties.major) for gpu in registry.gpus()] == [("cuda:0", 9)]


def test_hidden_cards_name_the_mask(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    registry.Simulation(2)
    with pytest.raises(RuntimeError, match="CUDA_VISIBLE_DEVICES is ''"):
        registry.backend_for("cuda")


def test_a_bad_spec_in_the_environment_is_named_and_spares_the_cpu(monkeypatch):
    monkeypatch.setenv("TENSORLAB_SIMULATE", "yes")
    assert registry.backend_for("cpu") is HOST
    with pytest.raises(ValueError, match="TENSORLAB_SIMULATE: Bad GPU spec 'yes'"):
        registry.gpus()


def test_nesting_restores_the_outer_cards_with_their_books():
    with registry.Simulation(2):
        outer = registry.gpu_at(1)
        outer.claim(1)
        modes.gpu_index = 1
        with registry.Simulation("H100"):
            inner = registry.gpu_at(None)
            assert (outer.retired, inner.retired, inner.allocated) == (True, False, 0)
        assert registry.gpu_at(None) is outer
        assert (outer.retired, inner.retired, outer.allocated) == (False, True, 512)
    assert outer.retired and not registry.gpus()


def test_a_bad_spec_leaves_the_simulation_as_it_was():
    registry.Simulation(2)
    before = registry.gpus()
    with pytest.raises(ValueError, match="Bad GPU spec"):
        registry.Simulation("2xT5")
    assert registry.gpus() is before and not before[0].retired


@pytest.mark.parametrize(
    ("spec", "count", "starts"), [("", 2, True), ("0", 0, False), ("3", 3, False)]
)
def test_the_fallback_gives_way_to_any_spec(monkeypatch, spec, count, starts):
    monkeypatch.setenv("TENSORLAB_SIMULATE", spec)
    assert (registry.simulate_if_no_gpus() is not None) == starts
    assert len(registry.gpus()) == count
    assert registry.simulate_if_no_gpus() is None
