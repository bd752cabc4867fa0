"""An actor and a critic learn to walk to the right-hand end of a corridor."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(5)
device = "cuda" if torch.cuda.is_available() else "cpu"
LENGTH = 6
body = nn.Sequential(nn.Linear(LENGTH, 16), nn.Tanh(), nn.Linear(16, 3)).to(device)
optimizer = torch.optim.NAdam(body.parameters(), lr=0.02)

for episode in range(12):
    place, log_probs, values, rewards = 1, [], [], []
    while place < LENGTH - 1 and len(rewards) < 20:
        output = body(torch.from_numpy(np.eye(LENGTH)[place]).float().to(device))
        policy = Categorical(F.softmax(output[:2], dim=-1))
        action = policy.sample()
        place = max(0, place + 2 * action.item() - 1)
        log_probs.append(policy.log_prob(action) + 0.01 * policy.entropy())
        values.append(output[2])
        rewards.append(1.0 if place == LENGTH - 1 else -0.05)
    returns = [0.0]
    for reward in reversed(rewards):
        returns.insert(0, reward + 0.95 * returns[0])
    returns, values = torch.tensor(returns[:-1], device=device), torch.stack(values)
    loss = -(torch.stack(log_probs) * (returns - values).detach()).sum()
    loss += F.smooth_l1_loss(values, returns)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"episode {episode} steps {len(rewards)} loss {loss.item():.5f}")
