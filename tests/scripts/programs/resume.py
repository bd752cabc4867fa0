"""Stops a transformer's training, resumes it from a checkpoint, and exports it as safetensors."""

import os
import tempfile

import torch
from safetensors.torch import load_file, save_file
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"


def build():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.TransformerEncoder(layer, 2), nn.Linear(16, 1)).to(device)
    optimizer = torch.optim.RAdam(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=10)
    return model, optimizer, scheduler, torch.amp.GradScaler(device, growth_interval=3)


def train(model, optimizer, scheduler, scaler):
    for _ in range(4):
        x = torch.randn(8, 5, 16).to(device)
        loss = nn.functional.huber_loss(model(x), x[..., :1].flip(1))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
    print(
        f"loss {loss.item():.5f} rate {scheduler.get_last_lr()[0]:.5f} scale {scaler.get_scale()}"
    )
    return loss.item()


torch.manual_seed(7)
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "checkpoint.pt")
    parts = build()
    train(*parts)
    torch.save(
        {"states": [each.state_dict() for each in parts], "rng": torch.get_rng_state()}, path
    )
    uninterrupted = train(*parts)

    parts, saved = build(), torch.load(path, map_location="cpu")
    for part, state in zip(parts, saved["states"], strict=True):
        part.load_state_dict(state)
    torch.set_rng_state(saved["rng"])
    assert abs(train(*parts) - uninterrupted) < 1e-6

    path = os.path.join(folder, "model.safetensors")
    save_file(parts[0].state_dict(), path)
    print(parts[0].load_state_dict(load_file(path, device=device)))
    print(f"{sum(each.abs().sum().item() for each in load_file(path).values()):.1f}")
