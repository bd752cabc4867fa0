"""Work that runs on either library. Each takes the library and a scale, and returns one step."""

import numpy as np

WORKLOADS = {}


def _normal(torch, *shape):
    return torch.as_tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def _classes(torch, count, *shape):
    return torch.as_tensor(np.random.default_rng(shape).integers(count, size=shape))


def training(build):
    """A step of AdamW on the model, input and targets that `build` returns."""

    def workload(torch, scale, fused=False):
        torch.manual_seed(0)
        model, x, y = build(torch, torch.nn, scale)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=fused or None)

        def step():
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
            loss.backward()
            optimizer.step()
            return loss

        return step

    WORKLOADS[build.__name__] = workload
    return workload


def _module(nn, forward, *parts):
    """A module that computes `forward(x, *parts)`."""

    class Wired(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleList(parts)

        def forward(self, x):
            return forward(x, *self.parts)

    return Wired()


def _residual(nn, *layers, shortcut=None):
    branches = nn.Sequential(*layers), shortcut or nn.Identity()
    return _module(nn, lambda x, main, short: main(x) + short(x), *branches)


def _normed(nn, before, after, size, stride=1, groups=1):
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def _head(nn, channels):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)


@training
def mlp(torch, nn, scale):
    layers = nn.Linear(600, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU(), nn.Linear(400, 20)
    return (
        nn.Sequential(*layers),
        _normal(torch, 100 * scale, 600),
        _classes(torch, 20, 100 * scale),
    )


@training
def convnet(torch, nn, scale):
    layers = []
    for before, after in ((1, 24), (24, 48)):
        layers += [nn.Conv2d(before, after, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 7 * 7, 10))
    return model, _normal(torch, 48 * scale, 1, 28, 28), _classes(torch, 10, 48 * scale)


@training
def resnet(torch, nn, scale):
    layers = [_normed(nn, 3, 32, 3), nn.ReLU()]
    for before, after, stride in ((32, 32, 1), (32, 64, 2), (64, 128, 2)):
        main = _normed(nn, before, after, 3, stride), nn.ReLU(), _normed(nn, after, after, 3)
        shortcut = _normed(nn, before, after, 1, stride) if stride > 1 else None
        layers += [_residual(nn, *main, shortcut=shortcut), nn.ReLU()]
    model = nn.Sequential(*layers, *_head(nn, 128))
    return model, _normal(torch, 16 * scale, 3, 32, 32), _classes(torch, 10, 16 * scale)


@training
def mobilenet(torch, nn, scale):
    layers = [_normed(nn, 3, 16, 3, 2), nn.Hardswish()]
    for before, after, stride in ((16, 24, 2), (24, 24, 1), (24, 48, 2), (48, 48, 1)):
        wide = 4 * before
        layers += [
            _normed(nn, before, wide, 1),
            nn.ReLU6(),
            _normed(nn, wide, wide, 3, stride, wide),
        ]
        layers += [nn.ReLU6(), _normed(nn, wide, after, 1)]
    model = nn.Sequential(*layers, *_head(nn, 48))
    return model, _normal(torch, 16 * scale, 3, 56, 56), _classes(torch, 10, 16 * scale)


def _transformer(torch, nn, width, length, batch, dropout):
    def attend(x, norm, project, mix):
        q, k, v = project(norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, None, dropout, is_causal=True)
        return x + mix(heads.transpose(1, 2).flatten(2))

    layers = [nn.Embedding(100, width)]
    for _ in range(3):
        parts = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        feed = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers.append(_module(nn, attend, *parts))
        layers.append(_residual(nn, nn.LayerNorm(width), *feed, nn.Dropout(dropout)))
    tokens = _classes(torch, 100, batch, length + 1)
    return nn.Sequential(*layers, nn.Linear(width, 100)), tokens[:, :-1], tokens[:, 1:]


@training
def gpt(torch, nn, scale):
    return _transformer(torch, nn, 160, 128, 4 * scale, 0.0)


@training
def gpt_dropout(torch, nn, scale):
    return _transformer(torch, nn, 96, 100, 6 * scale, 0.1)


def _recurrent(torch, nn, layer, width, batch):
    parts = nn.Embedding(80, layer.input_size), layer, nn.Linear(width, 80)
    model = _module(nn, lambda x, embed, recur, out: out(recur(embed(x))[0]), *parts)
    tokens = _classes(torch, 80, 41, batch)
    return model, tokens[:-1], tokens[1:]


@training
def lstm(torch, nn, scale):
    return _recurrent(torch, nn, nn.LSTM(48, 160, 2), 160, 24 * scale)


@training
def gru(torch, nn, scale):
    return _recurrent(torch, nn, nn.GRU(48, 96, bidirectional=True), 192, 24 * scale)


@training
def small_loop(torch, nn, scale):
    """A recurrent net written as a Python loop, with layers too small for their work to count."""

    def unroll(x, cell, out):
        state = x.new_zeros(x.shape[1], 24)
        for step in x:
            state = cell(torch.cat([step, state], 1)).tanh()
        return out(state)

    model = _module(nn, unroll, nn.Linear(32, 24), nn.Linear(24, 5))
    return model, _normal(torch, 20, 8 * scale, 8), _classes(torch, 5, 8 * scale)


def small_ops(torch, scale, fused=False):
    """A damped oscillator, and its gradient: all dispatch, and no arithmetic to speak of."""
    stiffness = _normal(torch, 4 * scale).abs().requires_grad_()

    def step():
        position = speed = stiffness.detach()
        for _ in range(40):
            speed = 0.99 * speed - 0.1 * stiffness * position.tanh()
            position = position + 0.1 * speed
        return torch.autograd.grad(position.sum(), stiffness)[0].sum()

    return step


def large_ops(torch, scale, fused=False):
    """Standardise the columns of a table, and score its rows."""
    table = _normal(torch, 2000 * scale, 500)

    def step():
        centred = table - table.mean(0)
        standard = centred * (centred * centred).mean(0).rsqrt()
        return standard.t().contiguous().sigmoid().amax(0).mean()

    return step


WORKLOADS.update(small_ops=small_ops, large_ops=large_ops)

CHAINS = {
    "scale_shift": lambda t: 0.1 * t + 0.2,
    "six_ops": lambda t: ((0.1 * t + 0.2) * t - 0.3).relu() * 0.5,
}
