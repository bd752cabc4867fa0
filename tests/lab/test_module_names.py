"""Which module an event belongs to, and the path by which the module is shown."""

import copy
import importlib
import types

import pytest

from tensorlab._base.events import Kernel, Transfer
from tensorlab.lab._watcher import Watcher


@pytest.fixture(params=["tensorlab", "torch"])
def torch(request):
    return importlib.import_module(request.param)


class watching:
    def __init__(self, torch, simulate=None):
        self.watcher = Watcher(torch.__name__, simulate)

    def __enter__(self):
        self.watcher.start()
        return self.watcher.recording.state

    def __exit__(self, *_):
        self.watcher.stop()


def calls(state):
    found = {}
    for module, use in state.modules.uses.items():
        path = state.modules.path(module)
        found[path] = found.get(path, 0) + use.calls
    return found


def mlp(torch):
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))


def holder(torch, **parts):
    class Holder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            for name, part in parts.items():
                setattr(self, name, part)

        def forward(self, x):
            return self.body(x)

        def training_step(self, x):
            return self.body(x).sum()

    return Holder()


def test_kernels_memory_and_copies_name_their_module_in_both_passes(torch):
    class Upload(torch.nn.Module):
        def forward(self, x):
            return x.cuda()

    with watching(torch, 1) as state:
        net = torch.nn.Sequential(Upload(), *mlp(torch)).cuda()
        net(torch.ones(3, 4)).sum().backward()
    path, events = state.modules.path, state.totals.timeline
    flops = {}
    for each in events:
        if type(each) is Kernel and each.flops:
            key = path(each.module), each.forward is not None
            flops[key] = flops.get(key, 0) + each.flops
    first, last = 2 * 3 * 4 * 8, 2 * 3 * 8 * 2
    assert flops == {
        ("net.1", False): first,
        ("net.3", False): last,
        ("net.3", True): 2 * last,
        ("net.1", True): first,  # Its input needs no gradient.
    }
    assert [path(each.module) for each in events if type(each) is Transfer][-1] == "net.0"
    (device,) = state.memory.devices.values()
    gradients = [block for block in device.live.values() if block.kind_at(0) == "gradient"]
    assert sorted(path(each.module) for each in gradients) == ["net.1"] * 2 + ["net.3"] * 2


def test_a_model_that_is_only_called_through_a_method_has_its_tree(torch):
    with watching(torch) as state:
        model = holder(torch, body=mlp(torch), unused=torch.nn.Linear(1, 1))
        for layer in model.body:
            layer.train()
        model.training_step(torch.ones(3, 4))
    table = state.modules.table
    assert {each.path: state.modules.path(each.parent) for each in table.values()} == {
        "model": "",
        "model.body": "model",
        **{f"model.body.{at}": "model.body" for at in range(3)},
        "model.unused": "model",
    }
    assert calls(state) == {"model.body": 1} | {f"model.body.{at}": 1 for at in range(3)}


def test_a_model_with_no_variable_goes_by_its_field_or_its_class(torch):
    with watching(torch) as state:
        agent = types.SimpleNamespace(policy=torch.nn.Linear(4, 1))
        agent.policy(torch.ones(4))
        holder(torch, body=torch.nn.Linear(4, 1)).training_step(torch.ones(4))
    assert calls(state) == {"agent.policy": 1, "Holder.body": 1}


def test_a_variable_beats_a_wrapper_and_a_list_beats_its_loop(torch):
    with watching(torch) as state:
        net = torch.nn.Linear(4, 1)
        wrapper = holder(torch, body=net)
        wrapper(torch.ones(4))
        members = [torch.nn.Linear(4, 1) for _ in range(2)]
        for member in members:
            member(torch.ones(4))
    assert calls(state) == {"wrapper": 1, "net": 1, "members[0]": 1, "members[1]": 1}
    (inner,) = (each for each in state.modules.table.values() if each.path == "net")
    assert state.modules.path(inner.parent) == "wrapper"


def test_modules_made_at_every_step_take_bounded_room(torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.extra = mlp(torch), [torch.nn.Tanh()]

        def forward(self, x):
            return self.extra[0](torch.nn.Sigmoid()(self.layers[:2](x)))

    sizes = []
    with watching(torch) as state:
        net, x = Net(), torch.ones(4)
    for steps in (20, 60):
        with watching(torch) as state:
            for _ in range(steps):
                torch.nn.MSELoss()(net(x), copy.deepcopy(net.layers[0])(x))
        sizes.append(len(state.modules.table))
    assert sizes[0] == sizes[1]
    inner = "layers.0", "layers.1", "Sequential()", "Sigmoid()", "extra[0]"
    assert calls(state) == dict.fromkeys(
        ["net", "MSELoss", "Linear", *("net." + p for p in inner)], 60
    )


def test_a_helper_in_a_private_field_is_listed_under_its_caller(torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Identity()
            self.inner._helpers = {"squash": torch.nn.Tanh()}

        def forward(self, x):
            return self.inner._helpers["squash"](x)

    with watching(torch) as state:
        net = Net()
        net(torch.ones(4))
    assert calls(state) == {"net": 1, "net.Tanh()": 1}


def test_replicas_count_as_their_original(torch):
    with watching(torch, 2) as state:
        net = mlp(torch).cuda()
        spread = torch.nn.DataParallel(net)
        for _ in range(2):
            spread(torch.ones(4, 4, device="cuda"))
    assert calls(state) == {"spread": 2, "net": 4, "net.0": 4, "net.1": 4, "net.2": 4}


def test_a_reading_that_finds_nothing_new_emits_nothing(torch):
    session = watching(torch)
    with session as state:
        agent = types.SimpleNamespace(policy=mlp(torch))
        first, net = agent.policy[0], mlp(torch)
        wrapper = holder(torch, body=net)
        agent.policy(first.weight.detach()), wrapper(first.weight.detach())
        counts = []
        for _ in range(3):
            with session.watcher.reading(names=True):
                counts.append(state.events)
    assert counts[1] == counts[2]
    assert {"agent.policy.0", "net.0"} <= set(calls(state))


def test_lazy_layers_have_their_sizes_after_the_model_has_gone():
    torch = importlib.import_module("torch")
    with watching(torch) as state:
        torch.nn.Sequential(torch.nn.LazyLinear(3))(torch.ones(4))
    assert [each.parameters for each in state.modules.table.values()] == [15, 15]


def test_a_module_that_cannot_be_described_still_runs(torch):
    odd = torch.nn.Tanh()
    with watching(torch) as state:
        odd._buffers["broken"] = "no tensor"
        odd(torch.ones(1))
    assert calls(state) == {"odd": 1}
