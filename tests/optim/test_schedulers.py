import io

import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, on the order of steps.

SCHEDULES = {
    "lambda": lambda s, o, **k: s.LambdaLR(o, [lambda e: 1 / (1 + e), lambda e: 0.9**e], **k),
    "multiplicative": lambda s, o, **k: s.MultiplicativeLR(o, lambda e: 0.9, **k),
    "step": lambda s, o, **k: s.StepLR(o, 3, 0.5, **k),
    "multistep": lambda s, o, **k: s.MultiStepLR(o, [0, 2, 7, 7], **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.25, 8, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.2, 0.9, 9, **k),
    "linear to zero": lambda s, o, **k: s.LinearLR(o, 1.0, 0.0, 9, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.8, **k),
    "polynomial": lambda s, o, **k: s.PolynomialLR(o, 9, 2.0, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 4, 0.01, **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01, **k),
    "even restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 3, **k),
    "cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, [0.1, 0.3], 2, 3, "triangular2", **k),
    "exp cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.2, 2, mode="exp_range", gamma=0.9, **k),
    "own cyclic": lambda s, o, **k: s.CyclicLR(o, 0.01, 0.2, 2, scale_fn=lambda x: 1 / x, **k),
    "one cycle": lambda s, o, **k: s.OneCycleLR(o, [1, 2], epochs=4, steps_per_epoch=5, **k),
    "three phases": lambda s, o, **k: s.OneCycleLR(
        o, 1, 20, anneal_strategy="linear", three_phase=True, **k
    ),
}
COMBINED = {
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, total_iters=3), s.CosineAnnealingLR(o, 6), s.StepLR(o, 2)], [3, 8]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=[0.002, 0]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.5, 0, 0.6, "abs"),
}
METRICS = [5, 4, 4, 4.5, 4, 4, 4, 3, 6, 6, 6.5, 6, 6, 6]


def optimizer_of(lib, name="SGD"):
    groups = [{"params": [lib.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.5)]
    return getattr(lib.optim, name)(groups)


def follow(scheduler, epochs):
    seen = []
    for epoch in epochs:
        seen += scheduler.get_last_lr()
        for group in scheduler.optimizer.param_groups:
            seen += [group["lr"], group.get("momentum", 0), *group.get("betas", ())]
        scheduler.step(*[METRICS[epoch]] * hasattr(scheduler, "patience"))
    return seen


def agree(run):
    assert run(tensorlab) == pytest.approx(run(torch), rel=1e-9, abs=1e-14)


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_rates_and_momenta_follow_pytorch(name, optimizer):
    make = (SCHEDULES | COMBINED)[name]
    agree(lambda lib: follow(make(lib.optim.lr_scheduler, optimizer_of(lib, optimizer)), range(14)))


@pytest.mark.parametrize(("saver", "loader"), [(torch, tensorlab), (tensorlab, torch)])
@pytest.mark.parametrize("name", SCHEDULES | COMBINED)
def test_state_resumes_in_the_other_library(name, saver, loader):
    make = (SCHEDULES | COMBINED)[name]
    first, second = (make(lib.optim.lr_scheduler, optimizer_of(lib)) for lib in (saver, loader))
    follow(first, range(5))
    file = io.BytesIO()
    saver.save((first.optimizer.state_dict(), first.state_dict()), file)
    file.seek(0)
    optimizer_state, state = loader.load(file)
    second.optimizer.load_state_dict(optimizer_state)
    second.load_state_dict(state)
    assert follow(second, range(5, 14)) == pytest.approx(follow(first, range(5, 14)))


@pytest.mark.parametrize("name", SCHEDULES)
def test_resuming_by_last_epoch_and_jumping(name):
    def run(lib):
        make, optimizer = SCHEDULES[name], optimizer_of(lib)
        follow(make(lib.optim.lr_scheduler, optimizer), range(6))
        resumed = make(lib.optim.lr_scheduler, optimizer, last_epoch=5)
        seen = follow(resumed, range(4))
        resumed.step(7.5 if "restarts" in name else 7)
        return seen + follow(resumed, range(3))

    agree(run)


def test_a_tensor_rate_is_changed_in_place():
    rate = tensorlab.tensor(1.0)
    optimizer = tensorlab.optim.SGD([tensorlab.ones(1, requires_grad=True)], rate)
    scheduler = tensorlab.optim.lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
    scheduler.step()
    scheduler.step()
    assert rate.item() == 0.25


def test_mistakes_are_named():
    schedules, optimizer = tensorlab.optim.lr_scheduler, optimizer_of(tensorlab, "Adagrad")
    with pytest.raises(KeyError, match="initial_lr"):
        schedules.StepLR(optimizer, 1, last_epoch=3)
    with pytest.raises(ValueError, match="cycle_momentum=False"):
        schedules.OneCycleLR(optimizer, 1, 10)
    with pytest.raises(ValueError, match="expected 2 values for lr_lambda"):
        schedules.LambdaLR(optimizer, [abs])
    with pytest.raises(TypeError, match="not an Optimizer"):
        schedules.StepLR([], 1)


@pytest.mark.parametrize("moving", [False, True])
def test_weight_averaging(moving):
    def run(lib):
        lib.manual_seed(0)
        swa = lib.optim.swa_utils
        model = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.BatchNorm1d(3))
        options = {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)} if moving else {}
        averaged = swa.AveragedModel(model, use_buffers=moving, **options)
        scheduler = swa.SWALR(lib.optim.SGD(model.parameters(), 0.1), 0.01, 3)
        for _ in range(5):
            model(lib.randn(8, 3)).exp().mean().backward()
            scheduler.optimizer.step()
            scheduler.step()
            averaged.update_parameters(model)
        swa.update_bn([lib.randn(8, 3) for _ in range(3)], averaged)
        return list(averaged.state_dict().items())

    assert_same(run(tensorlab), run(torch))
