"""A character-level GPT with tied weights, clipping, warm-up and sampling."""

import math

import torch
from torch import nn
from torch.nn import functional as F

assert torch.__version__ >= "2.0"
assert int(torch.__version__.split(".")[0]) >= 2
torch.manual_seed(1337)
torch.set_float32_matmul_precision("high")
device = "cuda" if torch.cuda.is_available() else "cpu"
text = "the quick brown fox jumps over the lazy dog. " * 20
alphabet = sorted(set(text))
data = torch.tensor([alphabet.index(c) for c in text], dtype=torch.long)
WIDTH, HEADS, CONTEXT = 32, 4, 16


@torch.jit.script
def new_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        B, T, C = x.size()
        parts = self.qkv(self.norm1(x)).split(C, dim=2)
        q, k, v = (each.view(B, T, HEADS, -1).transpose(1, 2) for each in parts)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(y.transpose(1, 2).contiguous().view(B, T, C))
        return x + F.dropout(self.down(new_gelu(self.up(self.norm2(x)))), 0.1, self.training)


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(len(alphabet), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, len(alphabet), bias=False)
        self.tokens.weight = self.head.weight
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=0.05)

    def forward(self, idx):
        places = torch.arange(idx.size(1), device=idx.device)
        return self.head(self.blocks(self.tokens(idx) + self.places(places)))


model = GPT().to(device)
print(sum(p.numel() for p in model.parameters()), "parameters")
groups = [
    {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
    {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
]
optimizer = torch.optim.AdamW(groups, lr=1e-2, betas=(0.9, 0.95), fused=True)
warm_up = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 5))
for step in range(20):
    starts = torch.randint(len(data) - CONTEXT - 1, (8,))
    batch = torch.stack([data[i : i + CONTEXT + 1] for i in starts]).to(device)
    loss = F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].reshape(-1))
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    warm_up.step()
    if step % 5 == 4:
        print(f"step {step} loss {loss.item():.5f} norm {norm:.4f}")

model.eval()
idx = data[None, :4].to(device)
with torch.inference_mode():
    for _ in range(20):
        logits = model(idx[:, -CONTEXT:])[:, -1, :]
        logits[logits < torch.topk(logits, 3).values[:, [-1]]] = -float("inf")
        idx = torch.cat((idx, torch.multinomial(F.softmax(logits, dim=-1), 1)), dim=1)
print("".join(alphabet[i] for i in idx[0].tolist()))
