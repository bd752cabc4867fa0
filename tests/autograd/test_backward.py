import gc
import threading
import weakref

import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same


def both(program):
    """Run a program in each library, and compare what it returns."""
    assert_same(program(tensorlab), program(torch))


def leaf(lib, *values):
    return lib.tensor(values, dtype=lib.float64, requires_grad=True)


def test_gradients_add_up_over_paths_and_passes():
    def program(lib):
        x = leaf(lib, 1, 2, 3)
        for _ in range(2):
            (x * x.exp() + x).sum().backward()
        return x.grad

    both(program)


def test_broadcasting_and_promotion_are_undone():
    def program(lib):
        a, b = lib.ones(3, 1, requires_grad=True), leaf(lib, 1, 2)
        (a * b).sum().backward()
        return a.grad, b.grad

    both(program)


def test_fourth_derivative():
    x = tensorlab.tensor(2.0, requires_grad=True)
    y = x**5
    for _ in range(4):
        (y,) = tensorlab.autograd.grad(y, x, create_graph=True)
    assert y.item() == 5 * 4 * 3 * 2 * 2


def test_backward_with_inputs_touches_only_those():
    def program(lib):
        a, b = leaf(lib, 1, 2), leaf(lib, 3, 4)
        middle = a * b
        middle.square().sum().backward(inputs=[a, middle])
        return a.grad, middle.grad, b.grad is None

    both(program)


def test_grad_of_a_middle_tensor_leaves_the_graph_before_it_whole():
    def program(lib):
        a = leaf(lib, 1, 2)
        middle = a.exp()
        (first,) = lib.autograd.grad((middle * 3).sum(), middle)
        middle.sum().backward()
        return first, a.grad

    both(program)


def test_unused_inputs():
    a, b = leaf(tensorlab, 1), leaf(tensorlab, 2)
    with pytest.raises(RuntimeError, match="allow_unused"):
        tensorlab.autograd.grad(a * 2, [a, b])
    assert tensorlab.autograd.grad(a * 2, [a, b], allow_unused=True)[1] is None
    assert tensorlab.autograd.grad(a * 2, [a, b], materialize_grads=True)[1].tolist() == [0]


def test_batched_gradients():
    def program(lib):
        x = leaf(lib, 1, 2, 3)
        return lib.autograd.grad(x.cumsum(0) * x, x, lib.eye(3).double(), is_grads_batched=True)

    both(program)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda lib: (leaf(lib, 1, 2) * 2).backward(), "scalar outputs"),
        (lambda lib: lib.ones(1).backward(), "does not require grad"),
        (lambda lib: (leaf(lib, 1, 2) * 2).backward(lib.ones(3)), "Mismatch in shape"),
        (lambda lib: leaf(lib, 1).add_(1), "leaf Variable"),
        (lambda lib: leaf(lib, 1)[0].mul_(2), "view of a leaf"),
        (lambda lib: lib.ones(1, dtype=lib.int64, requires_grad=True), "floating point"),
        (lambda lib: setattr(leaf(lib, 1) * 2, "requires_grad", False), "leaf variables"),
        (lambda lib: leaf(lib, 1).numpy(), "detach"),
        (lambda lib: lib.ones(1).register_hook(print), "require"),
        (lambda lib: lib.add(leaf(lib, 1), 1, out=lib.empty(1).double()), "out="),
    ],
)
def test_mistakes_raise_as_in_pytorch(mistake, message):
    for lib in (tensorlab, torch):
        with pytest.raises(RuntimeError, match=message):
            mistake(lib)


def test_a_gradient_is_never_shared_with_another_tensor():
    a, b = leaf(tensorlab, 1, 2), leaf(tensorlab, 3, 4)
    seed = tensorlab.ones(2, dtype=tensorlab.float64)
    (a + b).backward(seed)
    a.grad.zero_()
    assert b.grad.tolist() == seed.tolist() == [1, 1]


def test_a_fresh_gradient_is_taken_without_a_copy():
    a, addresses = leaf(tensorlab, 1, 2), []
    a.register_hook(lambda grad: addresses.append(grad.data_ptr()))
    (a * 3).sum().backward()
    assert addresses == [a.grad.data_ptr()]


def test_hooks_run_in_pytorchs_order():
    def program(lib):
        calls, x = [], leaf(lib, 1, 2)
        y = x * 3
        y.retain_grad()
        y.register_hook(lambda grad: calls.append("tensor") or grad * 2)
        y.register_hook(lambda grad: calls.append("removed")).remove()
        y.grad_fn.register_prehook(lambda grads: calls.append("before") or (grads[0] + 1,))
        y.grad_fn.register_hook(lambda ins, outs: calls.append("after") or (ins[0] * 5, None))
        x.register_hook(lambda grad: calls.append("leaf"))
        x.register_post_accumulate_grad_hook(lambda t: calls.append(t.grad.tolist()))
        y.sum().backward()
        return calls, x.grad, y.grad

    both(program)


def test_a_post_accumulate_hook_may_return_its_leaf_and_nothing_else():
    def program(lib):
        x, y = leaf(lib, 1, 2), leaf(lib, 3)
        x.register_post_accumulate_grad_hook(lambda t: t.add_(t.grad, alpha=-0.1))
        x.sum().backward()
        y.register_post_accumulate_grad_hook(lambda t: t.grad)
        with pytest.raises(RuntimeError, match="return None"):
            y.sum().backward()
        return x

    both(program)


def test_retain_grad_follows_a_write_and_a_hook_does_not():
    def program(lib):
        seen, y = [], leaf(lib, 1, 2) * 1
        y.retain_grad()
        y.register_hook(seen.append)
        y.mul_(3).sum().backward()
        return y.grad, seen

    both(program)


def test_a_write_through_data_is_not_noticed():
    def program(lib):
        x = leaf(lib, 1, 2)
        y = x * x
        x.data.add_(1)
        y.sum().backward()
        return x.grad

    both(program)


def test_modes_as_blocks_and_decorators():
    x = leaf(tensorlab, 1)

    @tensorlab.no_grad
    def steps():
        yield (x * 2).requires_grad
        with tensorlab.enable_grad():
            inner = (x * 2).requires_grad
        yield inner

    assert [(flag, tensorlab.is_grad_enabled()) for flag in steps()] == [
        (False, True),
        (True, True),
    ]
    frozen = tensorlab.set_grad_enabled(False)(lambda: x * 2)
    assert tensorlab.is_grad_enabled() and not frozen().requires_grad


def test_modes_belong_to_their_thread():
    x, seen = leaf(tensorlab, 1), []
    with tensorlab.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True]


def test_inference_tensors_stay_out_of_graphs():
    x = leaf(tensorlab, 1)
    with tensorlab.inference_mode():
        made = (x * 2).add_(1)
    assert made.is_inference() and not made.requires_grad
    with pytest.raises(RuntimeError, match="cannot be saved"):
        made * x
    with pytest.raises(RuntimeError, match="outside InferenceMode"):
        made.add_(1)
    assert (made.clone() * x).requires_grad


def test_anomaly_names_the_node_and_the_forward_line():
    with tensorlab.autograd.detect_anomaly(), pytest.raises(RuntimeError) as raised:
        (leaf(tensorlab, 0).sqrt() * 0).sum().backward()
    assert "'SqrtBackward0' returned nan" in str(raised.value)
    assert ".sqrt() * 0" in raised.value.__notes__[0]


def test_saved_tensor_hooks_see_what_is_saved():
    def program(lib):
        x, shapes = leaf(lib, 1, 2), []
        with lib.autograd.graph.saved_tensors_hooks(
            lambda t: shapes.append(tuple(t.shape)) or t.tolist(),
            lambda values: lib.tensor(values, dtype=lib.float64),
        ):
            y = (x.exp() * x).sum()
        (first,) = lib.autograd.grad(y, x, create_graph=True)
        return shapes, first, lib.autograd.grad(first.sum(), x)

    both(program)


def test_save_on_cpu_frees_the_gpu(gpus):
    x = tensorlab.zeros(1 << 16, device="cuda", requires_grad=True)
    with tensorlab.autograd.graph.save_on_cpu():
        y = x.exp().sum()
    assert tensorlab.cuda.memory_allocated() == x.nbytes + 512
    y.backward()
    assert x.grad.sum().item() == 1 << 16


def test_a_host_scalar_gets_its_gradient_back(gpus):
    scale = tensorlab.tensor(2.0, requires_grad=True)
    (tensorlab.ones(3, device="cuda:1") * scale).sum().backward()
    assert (scale.grad.device.type, scale.grad.item()) == ("cpu", 3)


@pytest.mark.parametrize(
    "program",
    [
        lambda y: y.exp(),
        lambda y: y.exp_(),
        lambda y: y.add_(y.sin()),
        lambda y: y[0].mul_(y[1]),
        lambda y: y.unsqueeze_(0).relu_(),
        lambda y: y.retain_grad() or y.max(0),
    ],
)
def test_memory_comes_back_without_a_collection(program):
    gc.disable()
    try:
        y = leaf(tensorlab, 1, 2) * 2
        result, memory = program(y), weakref.ref(y._storage)
        del y, result
        assert memory() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("depth", [50_000, pytest.param(1_000_000, marks=pytest.mark.full)])
def test_a_deep_graph_runs_and_is_freed(depth):
    x = y = leaf(tensorlab, 1)
    for _ in range(depth // 2):
        y = y * 1.0 + x
    y.backward(retain_graph=True)
    assert x.grad.item() == depth // 2 + 1
    accumulator = weakref.ref(y.grad_fn.next_functions[1][0])
    del y
    assert accumulator() is None
