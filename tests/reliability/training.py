"""A small training step to shake, and what must hold afterwards."""

import numpy as np

import tensorlab as torch
from tensorlab import nn
from tensorlab._base.modes import modes
from tensorlab.utils.checkpoint import checkpoint


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 3), nn.Tanh())

    def forward(self, x):
        return self.body(x)


class Intricate(Plain):
    """Goes through each part of the engine that changes a mode for a while."""

    def __init__(self):
        super().__init__()
        self.gate = torch.compile(lambda h: h.sigmoid() * h + 1)

    def forward(self, x):
        h = checkpoint(self.body, x, use_reentrant=False).clone()
        column = h[:, 0]
        h.mul_(0.5)
        return self.gate(Doubled.apply(h)) + column.sum()


class Training:
    def __init__(self, model=Plain, device="cuda", optimizer=torch.optim.Adam):
        self.device, self.model = device, model().to(device)
        self._optimizer_class = optimizer
        self.restart()

    def restart(self):
        """Back to the first weights, with an optimizer that has no state yet."""
        for parameter in self.model.parameters():
            values = np.linspace(-1, 1, parameter.numel(), dtype=np.float32)
            parameter.data.copy_(torch.from_numpy(values).view(parameter.shape))
            parameter.grad = None
        self.optimizer = self._optimizer_class(self.model.parameters(), lr=0.01)

    def gradients(self):
        self.optimizer.zero_grad()
        batch = torch.ones(2, 4).to(self.device)
        self.model(batch).square().sum().backward()

    def step(self):
        self.gradients()
        self.optimizer.step()

    def first_gradients(self):
        self.restart()
        self.gradients()
        return [parameter.grad.tolist() for parameter in self.model.parameters()]


def current_modes():
    return {**vars(modes), "streams": dict(modes.streams)}


def memory_levels():
    """Every current figure of the first GPU's allocator, once its cache is empty."""
    torch.cuda.empty_cache()
    return {key: n for key, n in torch.cuda.memory_stats(0).items() if key.endswith(".current")}


def assert_lab_agrees(run):
    summary = run.summary()
    assert summary["notes"] == []
    device = summary["devices"]["cuda:0"]
    assert device["allocated"] == sum(device["by_kind"].values()) == torch.cuda.memory_allocated(0)
    return summary
