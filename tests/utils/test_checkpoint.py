import pytest

import tensorlab
from tensorlab import nn
from tensorlab.utils.checkpoint import CheckpointError, checkpoint, checkpoint_sequential


def train(forward, device):
    """The gradients, the memory held after forward, and the next random number."""
    tensorlab.manual_seed(0)
    layers = [layer for _ in range(4) for layer in (nn.Linear(64, 64), nn.GELU(), nn.Dropout())]
    net = nn.Sequential(*layers).to(device)
    x = tensorlab.randn(256, 64, device=device, requires_grad=True)
    before = tensorlab.cuda.memory_allocated()
    loss = forward(net, x).square().mean()
    held = tensorlab.cuda.memory_allocated() - before
    loss.backward()
    return [x.grad, *(p.grad for p in net.parameters()), tensorlab.rand(1, device=device)], held


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_same_gradients_for_less_memory(gpus, device, use_reentrant):
    plain, held_by_all = train(lambda net, x: net(x), device)
    whole, held = train(lambda net, x: checkpoint(net, x, use_reentrant=use_reentrant), device)
    parts, _ = train(
        lambda net, x: checkpoint_sequential(net, 3, x, use_reentrant=use_reentrant), device
    )
    tensorlab.testing.assert_close([whole, parts], [plain, plain])
    if device == "cuda":
        assert held == 256 * 64 * 4 + 512 < held_by_all / 4


def test_nested_and_twice_differentiated():
    def function(x):
        return checkpoint(lambda y: checkpoint(tensorlab.sin, y * y).exp(), x)

    x = tensorlab.tensor([0.3, 1.1], dtype=tensorlab.float64, requires_grad=True)
    assert tensorlab.autograd.gradgradcheck(function, x)


def test_a_function_that_changes_is_caught():
    sizes = iter([2, 3])
    result = checkpoint(lambda x: x[: next(sizes)].exp(), tensorlab.ones(3, requires_grad=True))
    with pytest.raises(CheckpointError, match="different metadata"):
        result.sum().backward()


def test_the_determinism_check_can_be_turned_off():
    def gradient(**options):
        x, dtypes = tensorlab.zeros(1, requires_grad=True), [tensorlab.float32, tensorlab.float64]
        checkpoint(lambda x: x.to(dtypes.pop()).exp(), x, **options).backward()
        return x.grad.item()

    assert gradient(determinism_check="none") == 1
    with pytest.raises(CheckpointError, match="different metadata"):
        gradient()
