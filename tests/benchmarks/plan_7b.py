"""A 7-billion-parameter transformer's AdamW steps, as a script for `tensorlab plan`.

/usr/bin/time -v tensorlab plan --simulate H100:200GiB tests/benchmarks/plan_7b.py
"""

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LAYERS, HIDDEN, VOCABULARY, LENGTH = 4096, 32, 32, 11008, 32000, 2048


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_feed = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * HIDDEN), nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        parts = self.qkv(self.before_attention(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, values = self.up(self.before_feed(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * values)


if __name__ == "__main__":
    blocks = [Block() for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), *blocks, nn.Linear(WIDTH, VOCABULARY))
    print(f"{sum(each.numel() for each in model.parameters()):,} parameters")
    optimizer = torch.optim.AdamW(model.cuda().parameters())
    for _ in range(1000):
        tokens = torch.randint(VOCABULARY, (1, LENGTH + 1), device="cuda")
        loss = functional.cross_entropy(model(tokens[:, :-1])[0], tokens[0, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.3f}")
