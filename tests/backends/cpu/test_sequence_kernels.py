import numpy as np
import pytest

from tests.support.kernels import assert_like_reference, assert_like_torch, normal

ATTENTION = "Attention AttentionBackward"


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (3, 45), (45, 70), (70, 45), (210, 256)])
@pytest.mark.parametrize("masking", ["none", "causal", "bool", "added"])
def test_attention(queries, keys, masking, threads):
    def call(t, q, k, v):
        mask = t.from_numpy(normal(2, 1, queries, keys, seed=3))
        mask = {"bool": mask > -0.5, "added": mask[0, :, :1].to(q.dtype)}.get(masking)
        attend = t.nn.functional.scaled_dot_product_attention
        return attend(q.transpose(1, 2), k, v, mask, is_causal=masking == "causal")

    arrays = normal(2, queries, 3, 20), normal(1, 3, keys, 20), normal(2, 3, keys, 35)
    assert_like_torch(call, *arrays, uses=ATTENTION, dtype=["float32", "float64"][threads > 1])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_attention_with_dropout_and_blind_queries(device, gpus):
    def call(t, *tensors):
        t.manual_seed(0)
        moved = [each.to(device) for each in (*tensors, t.ones(40, 33, dtype=t.bool).tril(-2))]
        attended = t.nn.functional.scaled_dot_product_attention(*moved, 0.3)
        return attended.cpu(), t.rand(3, device=device).cpu()

    arrays = normal(2, 2, 40, 8), normal(2, 2, 33, 8), normal(2, 2, 33, 9)
    assert_like_reference(call, *arrays, uses=ATTENTION, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("LSTM", {}), ("GRU", {}), ("RNN", {"bias": False}), ("RNN", {"nonlinearity": "relu"})],
)
def test_recurrent_layers(name, options, dtype, threads):
    def call(t, x, state):
        layer = getattr(t.nn, name)(7, 45, batch_first=True, bidirectional=True, **options).to(x)
        for seed, parameter in enumerate(layer.parameters()):
            parameter.data = t.from_numpy(normal(*parameter.shape, seed=seed) / 7).to(x)
        output, last = layer(x, (state, state * 2) if name == "LSTM" else state)
        last = last if name == "LSTM" else [last]
        loss = output.sin().sum() + last[0].sum()
        return output, *last, *t.autograd.grad(loss, list(layer.parameters()), retain_graph=True)

    uses = f"{name.title()} {name.title()}Backward"
    assert_like_torch(call, normal(19, 5, 7), normal(2, 19, 45), uses=uses, dtype=dtype)


def test_embedding(threads):
    indices = np.random.default_rng(0).integers(50, size=(30, 40))
    assert_like_torch(
        lambda t, weight, indices: t.nn.functional.embedding(indices.t(), weight, padding_idx=3),
        normal(50, 67),
        indices,
        uses="Embedding EmbeddingBackward",
    )


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_additions_by_index(dim, threads):
    index = np.random.default_rng(0).integers(20, size=(35, 35, 35))

    def call(t, source, index):
        def base():
            return source.detach().narrow(dim, 0, 20).contiguous().clone()

        line = index[0, 0]
        spread = line.view([-1 if at == dim else 1 for at in range(3)]).expand(35, 35, 35)
        return [
            source.gather(dim, index),
            *(base().index_add(dim, line, source), base().index_add_(dim, line, source)),
            *(base().scatter_add(dim, index, source), base().scatter_add_(dim, spread, source)),
        ]

    uses = "Gather ScatterAdd ScatterAddInto"
    assert_like_torch(call, normal(35, 35, 35), index, uses=uses)


def test_joins_and_dropout():
    def call(t, a):
        t.manual_seed(0)
        return t.cat([a, a.t()], 1), t.stack([a.t(), a], 1), t.nn.functional.dropout(a, 0.3)

    assert_like_reference(call, normal(200, 200), uses="Cat Stack Dropout")
