"""An interceptor sees everything that a program does, and is enough to build transforms on."""

import inspect
from collections import Counter

import pytest
import torch

import tensorlab
from tensorlab import nn
from tensorlab._base.modes import modes
from tensorlab._core.dispatch import apply
from tensorlab._core.interceptor import Interceptor
from tensorlab._core.observer import Observer, slot
from tensorlab._core.views import ViewPrimitive
from tensorlab._core.writes import apply_into
from tensorlab._ops.placement.copies import Detach, ToDevice
from tensorlab._ops.placement.exporting import Export
from tensorlab._ops.placement.importing import LiftFresh
from tensorlab._ops.shape.reinterpreting import ViewDtype
from tensorlab.utils.checkpoint import checkpoint


class Log(Interceptor):
    """Writes each call down as the observer's callbacks that it should lead to."""

    def __init__(self):
        self.seen, self.views = [], set()

    def apply(self, op, *args):
        if op is ToDevice:
            self.seen.append(("copied", args[-1]))
        elif op is LiftFresh:
            self.seen.append(("created", args[-1]))
        elif op in (Detach, Export):
            self.seen += [("detached", args[-1])] * args[0].requires_grad
        elif op is ViewDtype:
            self.views.add("view")
        elif issubclass(op, ViewPrimitive):
            self.views.add(op.name)
        else:
            written = [at for at in op.written_positions(len(args)) if args[at] is not None]
            self.seen += [("kernel", op.name)] + [("written", op.name)] * len(written)
        return NotImplemented

    def create(self, op, backend, *args):
        self.seen.append(("kernel", op.name))
        return NotImplemented

    def apply_into(self, target, op, *args):
        kind, name = ("copied", args[-1]) if op is ToDevice else ("kernel", op.name)
        self.seen += [(kind, name), ("written", name)]
        return NotImplemented


class Witness:
    """An observer that keeps the callbacks about ops, and the nodes' numbers."""

    wants_outputs = False

    def __init__(self):
        self.seen, self.nodes, self.views = [], [], set()

    def node_made(self, node, results):
        self.nodes.append(node._sequence)

    def column_viewed(self, op, source, result):
        self.views.add(op)

    def written(self, op, tensors):
        self.seen += [("written", op)] * len(tensors)

    def __getattr__(self, name):
        assert inspect.isfunction(getattr(Observer, name))
        if name in ("kernel", "created", "copied", "detached"):
            return lambda op, *rest: self.seen.append((name, op))
        return lambda *args: None


@pytest.fixture
def witness(monkeypatch):
    monkeypatch.setattr(slot, "observer", Witness())
    monkeypatch.setattr(slot, "coarse", slot.observer)
    return slot.observer


class Twice(tensorlab.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def training_step(device):
    layers = nn.Linear(4, 6), nn.LayerNorm(6), nn.ReLU(inplace=True), nn.Dropout(0.1)
    model = nn.Sequential(*layers, nn.Linear(6, 3)).to(device)
    optimizer = tensorlab.optim.AdamW(model.parameters())
    labels = tensorlab.empty(5, dtype=tensorlab.int64, device=device)
    labels.copy_(tensorlab.tensor([0, 1, 2, 1, 0]))
    for reentrant in (False, True):
        x = tensorlab.randn(5, 4).to(device).requires_grad_()
        x.data.view(tensorlab.int32).bitwise_and_(-2)
        hidden = Twice.apply(checkpoint(model, x, use_reentrant=reentrant)).tanh() + 1
        hidden.mul_(hidden.detach().clone())
        first, rest = hidden.split([1, 2], 1)
        loss = nn.functional.cross_entropy(tensorlab.cat([rest, first * 2], 1), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad(set_to_none=reentrant)
        loss.item(), loss.tolist(), loss.detach().cpu().numpy()


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_interceptor_sees_all_that_the_observer_does(gpus, witness, device):
    log = Log()
    log.run(training_step, device)
    assert log.seen == witness.seen
    assert log.views > witness.views > set()  # The observer hears only of columns.
    kinds = {"kernel", "created", "written", "detached"}
    assert {kind for kind, _ in log.seen} == kinds | ({"copied"} if device == "cuda" else set())
    assert modes.interceptors == ()


def test_no_fast_path_hides_a_call(monkeypatch):
    """With no observer, small calls would otherwise skip the dispatcher."""
    unwatched, watched = Log(), Log()
    unwatched.run(training_step, "cpu")
    monkeypatch.setattr(slot, "observer", Witness())
    watched.run(training_step, "cpu")
    assert unwatched.seen == watched.seen


def test_the_innermost_goes_first_and_its_own_calls_reach_only_the_outer():
    class Doubling(Interceptor):
        def apply(self, op, *args):
            return apply(op, *args) * 2

        def apply_into(self, target, op, *args):
            return apply_into(target, op, *args).mul_(2)

    outer, inner, x = Log(), Log(), tensorlab.ones(2)
    result = outer.run(Doubling().run, inner.run, lambda: (x + 1).add_(1))
    assert result.tolist() == [10, 10]
    assert [op for kind, op in inner.seen if kind == "kernel"] == ["add", "add"]
    assert [op for kind, op in outer.seen if kind == "kernel"] == ["add", "mul", "add", "mul"]


def test_whole_functions_are_offered_before_their_ops():
    class Replacing(Interceptor):
        def composite(self, function, args, kwargs):
            return function.__name__

        def custom_function(self, function, args):
            return self.bypass(function.apply, args[0] + 1)

    x, log = tensorlab.ones(2, 2), Log()
    assert Replacing().run(tensorlab.cdist, x, x) == "cdist"
    assert Replacing().run(log.run, Twice.apply, x).tolist() == [[4, 4], [4, 4]]
    assert log.seen == [("kernel", "add"), ("kernel", "mul")]


def test_an_error_leaves_no_interceptor_behind():
    with pytest.raises(RuntimeError, match="must match"):
        Log().run(Log().run, lambda: tensorlab.ones(2).add_(tensorlab.ones(3)))
    assert modes.interceptors == ()


def test_autocast_stays_out_of_a_backward_pass_that_another_interceptor_sees():
    weight, log = tensorlab.ones(2, 2, requires_grad=True), Log()
    loss = (weight @ weight).sum()
    with tensorlab.autocast("cpu"):
        log.run(loss.backward)
    assert Counter(log.seen)["kernel", "mm"] == 2
    assert ("kernel", "to") not in log.seen


def test_every_kind_of_node_is_recorded_alike(witness):
    leaf = tensorlab.ones(4, requires_grad=True)
    with tensorlab.autograd.detect_anomaly():
        x = Twice.apply(tensorlab.compile(lambda x: (x * 2 + 1).tanh())(leaf * 3)).cumsum(0)
        x[:2].mul_(2)
        loss = sum(x.unbind())
    nodes, unvisited = set(), [loss.grad_fn]
    while unvisited:
        node = unvisited.pop()
        earlier = [each for each, _ in node.next_functions if each is not None]
        assert all(0 < each._sequence < node._sequence for each in earlier)
        if earlier:
            nodes.add(node)
            unvisited += earlier
    assert {"FusedBackward", "TwiceBackward", "CopySlices"} < {node.name() for node in nodes}
    assert all(witness.nodes.count(node._sequence) == 1 and node._forward_stack for node in nodes)


# Two transforms in miniature, for the few ops of `program` and its gradients.


class Transform(Interceptor):
    def __init__(self):
        self.table = {}

    def put(self, tensor, value):
        self.table[id(tensor._data)] = tensor._data, value
        return tensor

    def get(self, value):
        is_tensor = isinstance(value, tensorlab.Tensor)
        return self.table.get(id(value._data), (None, None))[1] if is_tensor else None

    def apply(self, op, *args):
        extras = [self.get(arg) for arg in args]
        if all(extra is None for extra in extras):
            return NotImplemented
        return self.transformed(op, args, extras)


def apply_apart(op, *args):
    """`apply`, with a result that a table can tell from the input."""
    result = apply(op, *args)
    return result.view(result.shape) if op is Detach else result


class ForwardMode(Transform):
    def transformed(self, op, args, tangents):
        result = apply_apart(op, *args)
        if op is Detach:
            return result
        if op.name == "exp":
            return self.put(result, result * tangents[0])
        if op.name == "add":
            return self.put(result, sum(each for each in tangents if each is not None))
        if op.name in ("stack", "unbind"):
            given = [a if each is None else each for a, each in zip(args, tangents, strict=True)]
            if op.name == "stack":
                return self.put(result, apply(op, *given))
            return tuple(map(self.put, result, apply(op, *given)))
        assert op.name in ("mul", "sum", "clone") or issubclass(op, ViewPrimitive), op
        terms = [  # These are linear in each argument.
            apply(op, *args[:at], tangent, *args[at + 1 :])
            for at, tangent in enumerate(tangents)
            if tangent is not None
        ]
        return self.put(result, sum(terms))


class Batching(Transform):
    """The function works on the first example, and the others follow in a loop."""

    def transformed(self, op, args, batches):
        size = max(len(each) for each in batches if each)
        columns = [each or [arg] * size for arg, each in zip(args, batches, strict=True)]
        results = [apply_apart(op, *row) for row in zip(*columns, strict=True)]
        return self.put(results[0], results)


def jvp(function):
    def derivative(x):
        mode, x = ForwardMode(), x.clone()
        return mode.get(mode.run(function, mode.put(x, tensorlab.full(x.shape, 0.5))))

    return derivative


def vmap(function):
    def mapped(x):
        mode, rows = Batching(), x.unbind()
        results = mode.get(mode.run(function, mode.put(rows[0], rows)))
        return tensorlab.stack(results)

    return mapped


def grad(function):
    def gradient(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return tensorlab.autograd.grad(function(x), x)[0]

    return gradient


def program(x):
    return ((x * x).exp().unsqueeze(0) * x.detach()).sum()


REFERENCES = {
    "jvp": lambda f: (
        lambda x: torch.autograd.functional.jvp(f, x, torch.full_like(x, 0.5), True)[1]
    ),
    "vmap": lambda f: lambda x: torch.stack([f(row) for row in x]),
    "grad": lambda f: lambda x: torch.autograd.functional.vjp(f, x, create_graph=True)[1],
}


@pytest.mark.parametrize("wrapped", ["plain", "checkpoint", "compile"])
@pytest.mark.parametrize(
    "order", ["jvp", "vmap grad", "jvp grad", "jvp jvp", "vmap jvp grad", "jvp vmap grad"]
)
def test_transforms_nest_in_any_order_and_around_a_backward_pass(order, wrapped):
    ours = {
        "plain": program,
        "checkpoint": lambda x: checkpoint(program, x, use_reentrant=False),
        "compile": tensorlab.compile(program),
    }[wrapped]
    theirs = program
    for name in reversed(order.split()):
        ours = {"jvp": jvp, "vmap": vmap, "grad": grad}[name](ours)
        theirs = REFERENCES[name](theirs)
    values = [[0.1, -0.4, 0.7], [0.9, 0.2, -0.3]]
    result, expected = ours(tensorlab.tensor(values)), theirs(torch.tensor(values))
    torch.testing.assert_close(torch.tensor(result.tolist()), expected.detach())
