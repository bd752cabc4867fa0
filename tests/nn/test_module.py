import copy
import pickle

import pytest
import torch

import tensorlab
from tensorlab import nn
from tests.support.oracle import assert_same


def model(lib):
    lib.manual_seed(0)
    net = lib.nn.Module()
    net.blocks = lib.nn.ModuleList([lib.nn.Linear(2, 2), lib.nn.Linear(2, 2), lib.nn.ReLU()])
    net.heads = lib.nn.ModuleDict({"a": lib.nn.Sequential(lib.nn.Linear(2, 2), lib.nn.Tanh())})
    net.heads["a"][0].weight = net.blocks[0].weight
    net.extras = lib.nn.ParameterList([lib.ones(2, 3)])
    net.named = lib.nn.ParameterDict({"z": lib.ones(1), "y": lib.zeros(2)})
    net.count = lib.nn.Buffer(lib.tensor(3))
    net.register_buffer("cache", lib.ones(1), persistent=False)
    return net


def test_names_text_and_state_are_pytorchs():
    def facts(lib):
        net = model(lib).double()
        listings = net.named_parameters(), net.named_buffers(), net.state_dict().items()
        return repr(net), [name for name, _ in net.named_modules()], [list(x) for x in listings]

    assert_same(facts(tensorlab), facts(torch), 1e-6)


def test_moving_keeps_parameters_ties_and_gradients(gpus):
    net = model(tensorlab)
    weight = net.blocks[0].weight
    weight.sum().backward()
    net.to("cuda:1", tensorlab.float16)
    assert weight is net.blocks[0].weight is net.heads["a"][0].weight
    assert weight.grad.type() == weight.type() == "torch.cuda.HalfTensor"
    assert net.count.type() == "torch.cuda.LongTensor"
    net.cpu()
    assert tensorlab.cuda.memory_allocated(1) == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_duplicate_keeps_its_ties(duplicate):
    net = model(tensorlab)
    twin = duplicate(net)
    assert twin.blocks[0].weight is twin.heads["a"][0].weight is not net.blocks[0].weight


def test_loading_reports_every_problem():
    net, state = model(tensorlab), model(tensorlab).state_dict()
    del state["count"]
    state["blocks.7.bias"], state["extras.0"] = tensorlab.ones(1), tensorlab.ones(2, 3) * 5
    assert net.load_state_dict(state, strict=False) == (["count"], ["blocks.7.bias"])
    assert net.extras[0].sum().item() == 30
    state["named.z"] = tensorlab.ones(4)
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*Unexpected.*size mismatch for named.z"):
        net.load_state_dict(state)


def test_a_meta_model_is_filled_by_assignment():
    with tensorlab.device("meta"):
        layer = nn.Linear(2, 1, bias=False)
    layer.load_state_dict({"weight": tensorlab.ones(1, 2)}, assign=True)
    assert layer(tensorlab.ones(2)).item() == 2 and layer.weight.requires_grad


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("input_needs_grad", [True, False])
def test_hooks_agree_with_pytorch(input_needs_grad):
    def run(lib):
        lib.manual_seed(0)
        layer, seen = lib.nn.Linear(2, 2), []
        layer.register_forward_pre_hook(lambda module, args: args[0] * 2)
        layer.register_forward_hook(lambda module, args, kwargs, out: out + 1, with_kwargs=True)
        layer.register_forward_hook(lambda module, args, out: out * out, prepend=True)
        layer.register_full_backward_pre_hook(lambda module, grads: (grads[0] * 3,))
        layer.register_full_backward_hook(lambda module, ins, outs: seen.append((ins, outs)))
        x = lib.ones(1, 2, requires_grad=input_needs_grad)
        layer(x).sum().backward()
        return seen, x.grad, layer.weight.grad

    assert_same(run(tensorlab), run(torch))


def test_assignment_mistakes():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match="as parameter 'weight'"):
        layer.weight = tensorlab.ones(1, 1)

    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = layer

    with pytest.raises(AttributeError, match="super"):
        Forgetful()


def test_sequential_edits_like_a_list():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.GELU()
    chain = nn.Sequential(a, b).insert(1, c)
    assert list(chain[1:]) == [c, b] and chain.pop(0) is a
    assert list(dict(chain.named_children())) == ["0", "1"]


def write_inside(lib, x, hooked):
    return hooked(lib.nn.ReLU(inplace=True))(x) + x


def write_to_the_output(lib, x, hooked):
    return hooked(lib.nn.Identity())(x).relu_() + x


def write_to_the_input_afterwards(lib, x, hooked):
    same = hooked(lib.nn.Identity())(x)
    x.relu_()
    return same * 2


WRITES = [write_inside, write_to_the_output, write_to_the_input_afterwards]


@pytest.mark.parametrize("lib", [tensorlab, torch])
@pytest.mark.parametrize("register", ["full_backward_hook", "full_backward_pre_hook"])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_across_a_full_backward_hook_is_refused(lib, register, write):
    def hooked(layer):
        getattr(layer, f"register_{register}")(lambda *given: None)
        return layer

    x = lib.tensor([-1.0, 2.0], requires_grad=True)
    with pytest.raises(RuntimeError, match=r"is a view.*modified inplace"):
        write(lib, x * 3, hooked).sum().backward()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("write", WRITES)
def test_the_older_backward_hook_allows_writes(write):
    def run(lib):
        def hooked(layer):
            layer.register_backward_hook(lambda module, ins, outs: seen.append((ins[0], outs)))
            layers.append(layer)  # PyTorch's hook holds it weakly.
            return layer

        x, seen, layers = lib.tensor([-1.0, 2.0], requires_grad=True), [], []
        write(lib, x * 3, hooked).sum().backward()
        return seen, x.grad

    assert_same(run(tensorlab), run(torch))


def test_the_two_kinds_of_backward_hook_do_not_mix():
    layer = nn.ReLU()
    layer.register_backward_hook(print)
    with pytest.raises(RuntimeError, match="both regular backward hooks and full"):
        layer.register_full_backward_hook(print)
