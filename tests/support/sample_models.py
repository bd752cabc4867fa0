"""Programs whose graphs the views must be able to show."""

import tensorlab as torch
from tensorlab import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        parts = self.qkv(x).chunk(3, -1)
        q, k, v = (part.view(*x.shape[:2], 4, -1).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).reshape(x.shape))
        return x + self.feed(x)


class GPT(nn.Module):
    def __init__(self, layers, width=32, vocabulary=65):
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def next_token_loss(model, device, batch=2, length=16):
    tokens = torch.randint(65, (batch, length + 1), device=device)
    scores = model(tokens[:, :-1])
    return nn.functional.cross_entropy(scores.flatten(0, 1), tokens[:, 1:].flatten())


def unrolled_loss(inward, recurrent, steps):
    inputs = torch.ones(steps, 2, inward.shape[0], device=inward.device)
    state = torch.zeros(2, recurrent.shape[0], device=inward.device)
    for step in range(steps):
        state = (inputs[step] @ inward + state @ recurrent).tanh()
    return state.sum()
