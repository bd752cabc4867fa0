"""A small convolutional GAN whose critic has a gradient penalty."""

import torch
import torch.nn as nn
import torch.optim as optim
from torch import autograd

torch.manual_seed(4)
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def initialise(module):
    if "Conv" in module.__class__.__name__:
        module.weight.data.normal_(0.0, 0.2)


generator = nn.Sequential(
    nn.ConvTranspose2d(6, 8, 4, bias=False),
    nn.BatchNorm2d(8),
    nn.ReLU(True),
    nn.ConvTranspose2d(8, 1, 4, 2, 1),
    nn.Tanh(),
)
critic = nn.Sequential(
    nn.Conv2d(1, 8, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Conv2d(8, 1, 4), nn.Flatten(0)
)
generator.apply(initialise).to(device)
critic.apply(initialise).to(device)
step_generator = optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
step_critic = optim.Adam(critic.parameters(), lr=2e-3, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()

for step in range(8):
    phase = torch.rand(16, 1, 1, 1, device=device)
    real = torch.sin(torch.linspace(0, 3, 8, device=device) + 6 * phase).expand(-1, 1, 8, 8)
    fake = generator(torch.randn(16, 6, 1, 1, device=device))
    ones = torch.full((16,), 1.0, device=device)

    between = torch.lerp(real, fake.detach(), torch.rand_like(phase)).requires_grad_(True)
    (slope,) = autograd.grad(critic(between), between, grad_outputs=ones, create_graph=True)
    penalty = ((slope.view(16, -1).norm(2, dim=1) - 1) ** 2).mean()
    judged = criterion(critic(real), ones) + criterion(critic(fake.detach()), 1 - ones)
    critic.zero_grad()
    (judged + penalty).backward()
    step_critic.step()

    fooled = criterion(critic(fake), ones)
    generator.zero_grad()
    fooled.backward()
    step_generator.step()
    print(f"{step} critic {judged.item():.5f} penalty {penalty.item():.5f} generator {fooled:.5f}")
