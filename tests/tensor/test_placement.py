import gc

import numpy as np
import pytest

import tensorlab
from tensorlab import cuda
from tensorlab.autograd import Variable

pytestmark = pytest.mark.usefixtures("gpus")


@pytest.mark.parametrize(
    "make",
    [
        lambda: tensorlab.Tensor([3, 4], device="cuda"),
        lambda: cuda.Tensor([3, 4]),
        lambda: cuda.FloatTensor(np.array([3, 4])),
        lambda: tensorlab.DoubleTensor([3, 4]).type(cuda.FloatTensor),
        lambda: tensorlab.tensor([3, 4]).type("torch.cuda.FloatTensor"),
        lambda: tensorlab.tensor([3, 4]).to(0, tensorlab.float32),
    ],
)
def test_spellings_of_a_gpu_tensor(make):
    made = make()
    assert type(made) is tensorlab.Tensor and isinstance(made, cuda.FloatTensor)
    assert not isinstance(made, tensorlab.FloatTensor)
    assert repr(made) == "tensor([3., 4.], device='cuda:0')"


@pytest.mark.parametrize("where", ["cpu", "cuda:1"])
def test_following_another_tensor(where):
    guide, t = tensorlab.ones(1, device=where), tensorlab.arange(3, device="cuda:0")
    for followed in (t.type_as(guide), t.to(guide), t.to(guide.get_device()), guide.new(t)):
        assert (followed.device, followed.tolist()) == (guide.device, [0, 1, 2])
    assert guide.new(2, 5).shape == (2, 5)
    assert guide.to(guide) is guide and guide.type_as(guide) is guide
    assert guide.new(guide).data_ptr() == guide.data_ptr()


def test_a_mix_names_each_operand():
    with pytest.raises(RuntimeError, match=r"(?s)same device.*\[2, 3\] on cuda:1.*\[3\] on cpu"):
        tensorlab.ones(2, 3, device="cuda:1") + tensorlab.ones(3)


@pytest.mark.parametrize("target", ["cpu", "cuda:0", "cuda:1"])
@pytest.mark.parametrize("region", [np.s_[:], np.s_[::2]])
def test_copy_crosses_devices_dtypes_and_layouts(target, region):
    source = tensorlab.arange(6.0, device="cuda:1", dtype=tensorlab.float64, requires_grad=True)
    base = tensorlab.zeros(4 if region.step else 2, 3, device=target)
    base[region].copy_(source.view(3, 2).t())
    assert base[region].tolist() == [[0, 2, 4], [1, 3, 5]]
    (base * base).sum().backward()
    assert source.grad.tolist() == [0, 2, 4, 6, 8, 10]


def test_a_failed_op_leaves_the_counters():
    gc.disable()
    try:
        table, index = tensorlab.ones(3, device="cuda"), tensorlab.tensor([9], device="cuda")
        before = cuda.memory_allocated()
        for mistake in (lambda: table[index], lambda: table.exp() + tensorlab.ones(3)):
            try:
                mistake()
            except (IndexError, RuntimeError):
                continue
            pytest.fail("no error")
        assert cuda.memory_allocated() == before
    finally:
        gc.enable()


def test_a_tensor_outlives_its_simulation():
    with cuda.simulate("1xA100"):
        survivor = tensorlab.arange(6, device="cuda")[::2]
    assert survivor.cpu().tolist() == [0, 2, 4]
    with pytest.raises(RuntimeError, match="simulation has ended"):
        survivor + 1


def test_variable_and_creator():
    a = Variable(tensorlab.ones(2), requires_grad=True)
    b = a * 2
    assert isinstance(b, Variable) and a.creator is None
    assert b.creator.next_functions[0][0].variable is a
