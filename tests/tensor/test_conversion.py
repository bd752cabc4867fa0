import copy
import itertools
import pickle

import numpy as np
import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"


def test_promotion_of_every_pair_and_rank():
    def promoted(lib):
        tensors = [
            lib.ones(shape, dtype=getattr(lib, name))
            for name in DTYPES.split()
            for shape in [(), 1]
        ]
        pairs = itertools.product(tensors, [*tensors, True, 2, 2.5, 2j])
        # There is no complex32 here: it widens to complex64.
        return [str(lib.result_type(a, b)).replace("complex32", "complex64") for a, b in pairs]

    assert promoted(tensorlab) == promoted(torch)


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.tensor([[1, 2.5], [True, 3]]),
        lambda lib: lib.tensor([True, False]),
        lambda lib: lib.tensor([1, 2j]),
        lambda lib: lib.tensor([]),
        lambda lib: lib.tensor(range(3)),
        lambda lib: lib.tensor([np.float64(1), 2]),
        lambda lib: lib.tensor([lib.tensor(1), lib.tensor([2.0])]),
        lambda lib: lib.tensor(np.arange(6, dtype="int16").reshape(2, 3).T),
        lambda lib: lib.tensor([1.9, -1.9], dtype=lib.int32),
        lambda lib: lib.tensor([0.1, 300], dtype=lib.bfloat16),
        lambda lib: lib.Tensor([1, 2]),
        lambda lib: lib.LongTensor([[1], [2]]),
        lambda lib: lib.Tensor(2, 3).zero_(),
        lambda lib: lib.as_tensor([1, 2], dtype=float),
        lambda lib: lib.frombuffer(bytearray(b"\1\0\2\0"), dtype=lib.int16),
    ],
)
def test_construction_agrees_with_pytorch(make):
    assert_same(make(tensorlab), make(torch))


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda lib: lib.tensor([[1, 2], [3]]), ValueError),
        (lambda lib: lib.tensor(None), RuntimeError),
        (lambda lib: lib.tensor("text"), TypeError),
        (lambda lib: lib.tensor(300, dtype=lib.uint8), RuntimeError),
        (lambda lib: lib.from_numpy(np.arange(3)[::-1]), ValueError),
        (lambda lib: lib.from_numpy(np.array(["a"])), TypeError),
        (lambda lib: lib.ones(2).item(), RuntimeError),
        (lambda lib: bool(lib.ones(2)), RuntimeError),
        (lambda lib: len(lib.ones(())), TypeError),
        (lambda lib: lib.ones(2).to("gpu"), RuntimeError),
        (lambda lib: lib.ones(2).to(colour="red"), TypeError),
        (lambda lib: lib.ones(2, device="meta").cpu(), NotImplementedError),
        (lambda lib: lib.ones(2).half().fill_(1e9), RuntimeError),
    ],
)
def test_bad_input_raises_pytorchs_class(mistake, error):
    for lib in (tensorlab, torch):
        with pytest.raises(error):
            mistake(lib)


def test_data_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nested"):
        tensorlab.tensor(loop)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::2, 1:], np.s_[1], np.s_[:, :0]])
def test_numpy_shares_memory_both_ways(part):
    array = np.arange(12.0).reshape(3, 4).T[part]
    tensor = tensorlab.from_numpy(array)
    tensor.flatten(0, 0)[...] = 7
    assert (array == 7).all()
    tensor.numpy()[...] = 2
    assert (np.asarray(tensor) == 2).all() and (array == 2).all()


def test_dlpack_shares_memory_both_ways():
    ours = tensorlab.zeros(2, 3).t()
    theirs = torch.from_dlpack(ours)
    theirs += 1
    tensorlab.from_dlpack(theirs).add_(1)
    from_capsule = tensorlab.from_dlpack(torch.utils.dlpack.to_dlpack(theirs))
    assert ours.tolist() == from_capsule.tolist() == [[2, 2]] * 3
    from_capsule.add_(1)
    assert ours.tolist() == [[3, 3]] * 3


def test_a_capsules_memory_outlives_its_maker_and_a_read_only_one_is_copied():
    kept = tensorlab.from_dlpack(torch.utils.dlpack.to_dlpack(torch.full((1 << 18,), 2.0)))
    assert kept.sum().item() == 1 << 19
    array = np.zeros(2)
    array.flags.writeable = False
    tensorlab.from_dlpack(array.__dlpack__(max_version=(1, 0))).add_(1)
    assert array.tolist() == [0, 0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
def test_a_duplicate_keeps_everything_but_the_memory(gpus, duplicate, device):
    values = tensorlab.arange(6.0, device=device).bfloat16().view(2, 3).t()
    original = tensorlab.nn.Parameter(values)
    original.label = ["mine"]
    twin = duplicate(original)
    original.data.zero_()
    assert type(twin) is tensorlab.nn.Parameter and twin.requires_grad and twin.label == ["mine"]
    assert (twin.device, twin.dtype, twin.stride()) == (values.device, values.dtype, (1, 3))
    assert twin.tolist() == [[0, 3], [1, 4], [2, 5]]


def test_deepcopy_keeps_views_together():
    base = tensorlab.zeros(4)
    whole, part = copy.deepcopy([base, base[2:]])
    part += 1
    assert (whole.tolist(), base.tolist()) == ([0, 0, 1, 1], [0, 0, 0, 0])


def test_channels_last_survives_ops():
    def strides(lib):
        x = lib.ones(2, 3, 4, 5).contiguous(memory_format=lib.channels_last)
        results = x, x + 1, x.exp() * lib.ones(3, 1, 1), x.half(), x.clone(), x.contiguous()
        return [each.stride() for each in results]

    assert strides(tensorlab) == strides(torch)


def test_assert_close():
    close, ones = tensorlab.testing.assert_close, tensorlab.ones(2)
    close({"a": [ones, 1.0]}, {"a": [ones + 1e-6, 1.0]})
    with pytest.raises(AssertionError, match=r"(?s)Mismatched elements: 2 / 2.*\['a'\]\[0\]"):
        close({"a": [ones]}, {"a": [ones + 1e-3]})
    with pytest.raises(AssertionError, match="dtype"):
        close(ones, ones.double())
    with pytest.raises(AssertionError):
        close(ones * float("nan"), ones * float("nan"))
