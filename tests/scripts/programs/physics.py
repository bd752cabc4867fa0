"""Fits the heat equation with a loss made of second derivatives, by Adam and then LBFGS."""

import torch
from torch import nn

torch.manual_seed(6)
device = "cuda" if torch.cuda.is_available() else "cpu"
net = nn.Sequential(nn.Linear(2, 12), nn.Tanh(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 1))
net.to(device, torch.float64)
ticks = torch.linspace(0, 1, 8, dtype=torch.float64, device=device)
x, t = (
    each.reshape(-1, 1).clone().requires_grad_()
    for each in torch.meshgrid(ticks, ticks, indexing="ij")
)


def derivative(u, by):
    return torch.autograd.grad(u, by, torch.ones_like(u), create_graph=True)[0]


def closure():
    optimizer.zero_grad()
    u = x * (1 - x) * net(torch.cat([x, t], dim=1))
    residual = derivative(u, t) - 0.1 * derivative(derivative(u, x), x)
    loss = residual.pow(2).mean() + (u - torch.sin(torch.pi * x))[t == 0].pow(2).mean()
    loss.backward()
    return loss


optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
for step in range(10):
    print(f"adam {step} {optimizer.step(closure).item():.7f}")
optimizer = torch.optim.LBFGS(net.parameters(), max_iter=5, line_search_fn="strong_wolfe")
for step in range(3):
    print(f"lbfgs {step} {optimizer.step(closure).item():.7f}")
