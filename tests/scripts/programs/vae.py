"""A variational autoencoder, written with distributions."""

import torch
from torch import nn
from torch.distributions import Bernoulli, Independent, kl_divergence
from torch.distributions.normal import Normal

torch.manual_seed(3)
device = "cuda" if torch.cuda.is_available() else "cpu"
patterns = torch.bernoulli(torch.rand(5, 30)[torch.randint(5, (96,))]).to(device)
encoder = nn.Sequential(nn.Linear(30, 24), nn.ELU(), nn.Linear(24, 8)).to(device)
decoder = nn.Sequential(nn.Linear(4, 24), nn.ELU(), nn.Linear(24, 30)).to(device)
prior = Independent(Normal(torch.zeros(4, device=device), 1.0), 1)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-2)

for epoch in range(5):
    for x in patterns[torch.randperm(len(patterns))].split(32):
        mean, log_variance = encoder(x).chunk(2, dim=-1)
        posterior = Independent(Normal(mean, (0.5 * log_variance).exp()), 1)
        fit = Bernoulli(logits=decoder(posterior.rsample())).log_prob(x).sum(-1).mean()
        divergence = kl_divergence(posterior, prior).mean()
        optimizer.zero_grad()
        (divergence - fit).backward()
        optimizer.step()
    print(f"epoch {epoch} fit {fit.item():.4f} divergence {divergence.item():.5f}")
print(f"ink in samples {decoder(prior.sample((10,))).sigmoid().mean().item():.5f}")
