import argparse
import io
import os
import pickle
import random
import signal
import subprocess
import sys
import zipfile
from collections import Counter

import pytest
import safetensors.torch
import torch

import tensorlab
from tests.support.oracle import assert_same

DTYPES = "bool uint8 uint16 int8 int32 int64 float16 bfloat16 float32 float64 complex64"


def contents(lib):
    lib.manual_seed(0)
    base, layer = lib.arange(12.0), lib.nn.Linear(2, 2)
    optimizer = lib.optim.AdamW(layer.parameters())
    layer(lib.ones(2)).sum().backward()
    optimizer.step()
    labelled = lib.ones(1)
    labelled.label = "mine"
    return {
        "views": [base, base.view(3, 4).t()[1:]],
        "dtypes": [lib.arange(3).to(getattr(lib, name)) for name in DTYPES.split()],
        "edges": [lib.tensor(2.0), lib.ones(0, 3), lib.ones(1).expand(4), lib.tensor([1j]).conj()],
        "parameter": layer.weight,
        "model": layer.state_dict(),
        "optimizer": optimizer.state_dict(),
        "labelled": labelled,
        "typed": (lib.Size([2]), lib.float16, lib.device("cuda:1"), lib.ones(2, device="meta")),
        "plain": (None, "é", b"\xff", {1}, 2j, Counter([5]), 10**30),
    }


def saved(obj, lib=tensorlab, **options):
    buffer = io.BytesIO()
    lib.save(obj, buffer, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("writer", "reader"), [(tensorlab, torch), (torch, tensorlab), (tensorlab, tensorlab)]
)
def test_each_library_reads_the_other(tmp_path, writer, reader, mmap):
    writer.save(contents(writer), tmp_path / "a b é.pt")
    got, want = reader.load(tmp_path / "a b é.pt", mmap=mmap), contents(torch)
    for key in ("views", "dtypes", "edges", "parameter", "plain"):
        assert_same(got[key], want[key])
    assert repr(got["typed"]) == repr(want["typed"]) and got["labelled"].label == "mine"
    assert isinstance(got["parameter"], reader.nn.Parameter) and got["parameter"].requires_grad
    got["views"][0].zero_()
    assert not got["views"][1].any()
    layer = reader.nn.Linear(2, 2)
    layer.load_state_dict(got["model"])
    optimizer = reader.optim.AdamW(layer.parameters())
    optimizer.load_state_dict(got["optimizer"])
    state = optimizer.state[layer.bias]
    assert_same(list(state.values()), list(want["optimizer"]["state"][1].values()))


def test_watching_leaves_no_trace_in_a_file():
    def program():
        column = tensorlab.ones(3, requires_grad=True)[:, None]
        return saved([column, column.detach(), column.sum(0, keepdim=True).data])

    with tensorlab.lab.record(check_values=True):
        watched = program()
    assert watched == program()


def test_the_format_before_zip_is_read():
    want = contents(torch)["views"]
    old = saved(want, torch, _use_new_zipfile_serialization=False)
    assert_same(tensorlab.load(io.BytesIO(old)), want)


@pytest.mark.parametrize("writer", [tensorlab, torch])
def test_a_whole_model_needs_trust(writer):
    model = writer.nn.Sequential(writer.nn.Linear(2, 2), writer.nn.ReLU())
    data = saved(model, writer)
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        tensorlab.load(io.BytesIO(data))
    twin = tensorlab.load(io.BytesIO(data), weights_only=False)
    assert_same(twin(tensorlab.ones(2)), model(writer.ones(2)))


def test_safetensors_both_ways(tmp_path):
    def weights(lib):
        return {"a": lib.arange(6).view(2, 3).bfloat16(), "b": lib.tensor(True), "c": lib.ones(0)}

    path = tmp_path / "w.safetensors"
    tensorlab.save({**weights(tensorlab), "t": tensorlab.arange(4).view(2, 2).t()}, path)
    theirs = safetensors.torch.load_file(path)
    assert theirs.pop("t").tolist() == [[0, 2], [1, 3]]
    assert_same(sorted(theirs.items()), sorted(weights(torch).items()))
    safetensors.torch.save_file(weights(torch), path)
    assert_same(list(tensorlab.load(path).items()), list(weights(torch).items()))


@pytest.mark.parametrize(
    ("map_location", "device"),
    [
        (None, "cuda:1"),
        ("cpu", "cpu"),
        ({"cuda:1": "cuda:0"}, "cuda:0"),
        (lambda storage, location: storage, "cpu"),
        (lambda storage, location: storage.cuda(0), "cuda:0"),
    ],
)
def test_map_location(gpus, map_location, device):
    data = saved(tensorlab.arange(3, device="cuda:1"))
    loaded = tensorlab.load(io.BytesIO(data), map_location)
    assert (str(loaded.device), loaded.tolist()) == (device, [0, 1, 2])


def test_a_missing_gpu_names_the_way_out(gpus):
    data = saved(tensorlab.ones(1, device="cuda:1"))
    with tensorlab.cuda.simulate(1), pytest.raises(RuntimeError, match="map_location='cpu'"):
        tensorlab.load(io.BytesIO(data))


def test_no_code_runs_unless_it_is_allowed(tmp_path):
    class MakesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(pickle.UnpicklingError, match=r"io\.open"):
        tensorlab.load(io.BytesIO(saved(MakesFile())))
    assert not list(tmp_path.iterdir())
    with tensorlab.serialization.safe_globals([argparse.Namespace]):
        assert tensorlab.load(io.BytesIO(saved(argparse.Namespace(lr=3)))).lr == 3


def archive_with(program):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("a/data.pkl", program)
        archive.writestr("a/data/0", bytes(12))
    return io.BytesIO(buffer.getvalue())


def three_floats():
    return zipfile.ZipFile(io.BytesIO(saved(tensorlab.ones(3)))).read("archive/data.pkl")


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: three_floats().replace(b"K\x03t", b"J\xff\xff\xff\x7ft"), "bytes long"),
        (lambda: three_floats().replace(b"K\x03\x85", b"K\x09\x85"), "past the end"),
        (lambda: b"\x80\x02}N" + b"\x85" * 200_000 + b"Ns.", "nest"),
        (lambda: b"\x80\x02}N" + b"2\x86" * 60 + b"Ns.", "hold more"),
        (lambda: b"\x80\x02c__builtin__\nbytearray\n\x8a\x06\0\0\0\0\0\x01\x85R.", "cannot load"),
        (lambda: b"\x80\x02ctorch\nfloat32\n}X\x01\0\0\0aNsb.", "sets the state"),
    ],
)
def test_absurd_files_are_refused(program, message):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match=message):
        tensorlab.load(archive_with(program()))


def test_damage_gives_an_error_or_the_right_values():
    whole, rng = saved({"w": tensorlab.arange(50.0)}), random.Random(0)
    for length in range(0, len(whole), 13):
        with pytest.raises(RuntimeError, match="cannot load"):
            tensorlab.load(io.BytesIO(whole[:length]))
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] ^= 1 << rng.randrange(8)
        try:
            loaded = tensorlab.load(io.BytesIO(damaged))
        except RuntimeError as error:
            assert "cannot load" in str(error)
        else:
            assert loaded["w"].tolist() == list(range(50))


def test_a_failed_or_killed_save_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.pt"
    tensorlab.save(tensorlab.ones(2), path)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        tensorlab.save([tensorlab.zeros(2), lambda: None], path)
    assert list(tmp_path.iterdir()) == [path]
    killed = (
        "import os, sys, tensorlab\n"
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9)\n"
        "tensorlab.save(tensorlab.zeros(2), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", killed, path]).returncode == -signal.SIGKILL
    assert tensorlab.load(path).tolist() == [1, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts descriptors in /proc")
def test_a_mapped_checkpoint_holds_one_descriptor_however_many_tensors(tmp_path):
    tensorlab.save([tensorlab.full((2,), at) for at in range(50)], tmp_path / "many.pt")
    before = len(os.listdir("/proc/self/fd"))
    loaded = tensorlab.load(tmp_path / "many.pt", mmap=True)
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    assert [each.tolist() for each in loaded] == [[at, at] for at in range(50)]


@pytest.mark.parametrize(("writer", "reader"), [(tensorlab, torch), (torch, tensorlab)])
def test_a_layout_crosses_between_the_libraries(tmp_path, writer, reader):
    writer.save(writer.strided, tmp_path / "layout.pt")
    assert reader.load(tmp_path / "layout.pt") is reader.strided
