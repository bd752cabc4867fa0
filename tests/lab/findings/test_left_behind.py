"""`unregistered-tensor` before any op has tripped: only where the first call is sure to fail."""

import importlib
from contextlib import contextmanager

import pytest

from tensorlab import lab
from tensorlab._base.events import CellEnded

DOOMED, SOUND = [], []


@pytest.fixture(params=["tensorlab", "torch"])
def torch(request):
    return importlib.import_module(request.param)


def model_of(torch, forward):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 3)
            self.scale = torch.ones(3)
            self.table = torch.ones(9, 3)
            self.number = torch.tensor(2.0)
            self.index = torch.tensor([2, 0, 1])
            self.layers = [torch.nn.Linear(3, 3)]
            self.is_scaled = False

    Net.forward = forward
    return torch.nn.Sequential(torch.nn.Linear(3, 3), Net())


def doomed(field):
    def add(forward):
        DOOMED.append(pytest.param(forward, field, id=forward.__name__))
        return forward

    return add


def sound(forward):
    SOUND.append(pytest.param(forward, id=forward.__name__))


@doomed("scale")
def scales(self, x):
    return self.layer(x) * self.scale


@doomed("table")
def adds_a_slice(self, x):
    hidden = self.layer(x).relu()
    hidden += self.table[: len(x)]
    return hidden


@doomed("layers[0].weight")
def loops_over_layers(self, x):
    for layer in self.layers:
        x = layer(x).relu()
    return x


@sound
def moves_it(self, x):
    return x * self.scale.to(x.device)


@sound
def replaces_it(self, x):
    self.scale = x.mean(0)
    return x * self.scale


@sound
def reads_one_number(self, x):
    return x * self.scale[1] + self.number * x


@sound
def indexes_with_it(self, x):
    return x[:, self.index] + x


@sound
def may_leave_it_out(self, x):
    if not self.is_scaled:
        return x
    return x * self.scale


@sound
def computes_on_the_host(self, x):
    rows = x.size(0)
    return x * (self.scale * rows / len(x)).sum()


@contextmanager
def recording(torch):
    with lab.record(torch.__name__, 1) as run:
        yield run
    assert run.summary()["notes"] == []


def findings(run):
    return [(each["kind"], each["severity"]) for each in run.summary()["findings"]]


@pytest.mark.parametrize(("forward", "field"), DOOMED)
def test_it_is_found_at_the_move_on_the_line_that_the_error_names_later(torch, forward, field):
    with recording(torch) as run:
        net = model_of(torch, forward).cuda()
        (early,) = run.summary()["findings"]
        with pytest.raises(RuntimeError, match="device"):
            net(torch.ones(2, 3, device="cuda"))
    (late,) = [each for each in run.summary()["findings"] if each["kind"] == early["kind"]]
    assert (early["kind"], early["severity"]) == ("unregistered-tensor", "warning")
    assert early["message"].startswith(f"`net[1].{field}` is on cpu")
    assert (late["severity"], late["line"]) == ("error", early["line"])


@pytest.mark.parametrize("forward", SOUND)
def test_a_module_that_works_is_left_in_peace(torch, forward):
    with recording(torch) as run:
        net = model_of(torch, forward).cuda()
        assert findings(run) == []
        assert net(torch.ones(2, 3, device="cuda")).is_cuda
    assert findings(run) == []


def test_a_module_that_stays_on_the_cpu_is_left_in_peace(torch):
    with recording(torch) as run:
        _nets = model_of(torch, scales), torch.nn.Linear(1, 1).cuda()
    assert findings(run) == []


def test_a_part_that_works_on_the_cpu_before_a_move_is_left_in_peace(torch):
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.ones(3)

        def forward(self, x):
            return x * self.scale

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.prepare, self.layer = Scale(), torch.nn.Linear(3, 3)

        def forward(self, x):
            return self.layer(self.prepare(x).cuda())

    with recording(torch) as run:
        net = Net().cuda()
        assert findings(run) == []
        assert net(torch.ones(3)).is_cuda


def test_moving_it_by_hand_withdraws_the_warning(torch):
    with recording(torch) as run:
        net = model_of(torch, scales).cuda()
        run._content.recording.feed(CellEnded())
        with run._reading() as state:
            assert [kind for kind, _ in state.findings] == ["unregistered-tensor"]
        net[1].scale = net[1].scale.cuda()
    assert findings(run) == []
