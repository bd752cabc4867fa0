"""Seeded random chains of pointwise ops, which run on any library with PyTorch's API."""

import random

import numpy as np

OPS = [
    lambda t, a, b, c: a + b,
    lambda t, a, b, c: t.sub(a, b, alpha=c),
    lambda t, a, b, c: a * b,
    lambda t, a, b, c: c * a,
    lambda t, a, b, c: c - a,
    lambda t, a, b, c: a / (b * b + 1),
    lambda t, a, b, c: -a,
    lambda t, a, b, c: a.tanh(),
    lambda t, a, b, c: a.sigmoid(),
    lambda t, a, b, c: a.relu(),
    lambda t, a, b, c: a.abs(),
    lambda t, a, b, c: a.sin() * b.cos(),
    lambda t, a, b, c: (-a.square()).exp(),
    lambda t, a, b, c: (a * a).log1p(),
    lambda t, a, b, c: (a**2 + 1).rsqrt(),
    lambda t, a, b, c: (a**2 + 1) ** (c / 4),
    lambda t, a, b, c: a.clamp(-1, 1),
    lambda t, a, b, c: t.maximum(a, b + c),
    lambda t, a, b, c: t.where((a > c) | ~(b < 0.25), a, b),
    lambda t, a, b, c: a * (b > c),
    lambda t, a, b, c: a.lerp(b, c),
    lambda t, a, b, c: t.nn.functional.gelu(a),
    lambda t, a, b, c: t.nn.functional.silu(a),
    lambda t, a, b, c: t.nn.functional.leaky_relu(a, c),
    lambda t, a, b, c: a.cumsum(-1) if a.ndim else a,  # Not fusable.
]
ENDINGS = [
    lambda a: a,
    lambda a: a,
    lambda a: a.sum(),
    lambda a: a.mean(),
    lambda a: a.sum(-1),
    lambda a: a.mean(0, keepdim=True),
]
SHAPES = [(5, 3, 19), (5, 3, 19), (3, 1), (19,), (5, 1, 19), ()]


def random_chain(seed):
    """A function of a library and three tensors, and arrays for those."""
    rng = random.Random(seed)
    steps = [
        (rng.choice(OPS), rng.randrange(3 + at), rng.uniform(-1, 1))
        for at in range(rng.randint(2, 8))
    ]
    ending = rng.choice(ENDINGS)

    def chain(library, *values):
        for op, other, number in steps:
            values += (op(library, values[-1], values[other], number),)
        return ending(values[-1])

    shapes = [rng.choice(SHAPES), rng.choice(SHAPES), SHAPES[0]]
    arrays = [
        np.asarray(np.random.default_rng([seed, at]).normal(size=s)) for at, s in enumerate(shapes)
    ]
    if rng.random() < 0.3:
        arrays[2] = np.asfortranarray(arrays[2])
    return chain, arrays


def results_and_gradients(library, function, arrays, dtype, device="cpu"):
    inputs = [library.tensor(a).to(device, getattr(library, dtype)) for a in arrays]
    result = function(library, *[each.requires_grad_() for each in inputs])
    seed = np.asarray(np.random.default_rng(0).normal(size=tuple(result.shape)))
    grads = library.autograd.grad(
        result, inputs, library.tensor(seed).to(result), materialize_grads=True
    )
    return [each.detach().cpu().double().numpy() for each in (result, *grads)]
