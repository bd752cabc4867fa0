"""Every layer beside PyTorch's: its first weights, its printing, its results and its gradients."""

import copy
import pickle

import numpy as np
import pytest
import torch

import tensorlab
from tests.ops.table.case import Case, Fixed, T
from tests.support.oracle import assert_same, flatten

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")

ROWS, LINE, IMAGE, VOLUME = T(4, 6), T(3, 4, 6), T(2, 4, 6, 6), T(2, 4, 4, 4, 4)
INPUTS = {1: LINE, 2: IMAGE, 3: VOLUME}
UNIT = T(4, 6, low=0.05, high=0.95)
CLASSES, SIGNS = Fixed([2, 0, 5, 2]), Fixed([1, -1, -1, 1])
PADDING = Fixed(np.arange(3) >= np.array([[3], [2], [3], [1]]))
FUTURE = Fixed(~np.tri(3, dtype=bool))


class Layer:
    """`Layer("Linear", 6, 2)(x)`: how to make a layer, and what to call it with."""

    def __init__(self, name, *args, **kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    def __call__(self, *args, **kwargs):
        self.inputs = Case(self.name, *args, call=lambda lib, *a, **k: (a, k), **kwargs)
        return self

    def __repr__(self):
        return self.name

    def make(self, lib):
        lib.manual_seed(3)
        args = [arg(lib) if callable(arg) else arg for arg in self.args]
        kwargs = {key: arg(lib) if callable(arg) else arg for key, arg in self.kwargs.items()}
        return getattr(lib.nn, self.name)(*args, **kwargs)

    def run(self, lib, training, device="cpu"):
        """Results, gradients and the state that two calls leave."""
        layer = self.make(lib).to(device, lib.float64)
        (args, kwargs), leaves = self.inputs.run(lib, "float64", device, requires_grad=True)
        layer(*args, **kwargs)
        results = [t for t in flatten(layer.train(training)(*args, **kwargs)) if t is not None]
        sum((result * result.detach().cos()).sum() for result in results).backward()
        grads = [t.grad for t in (*leaves, *layer.parameters())]
        return results, grads, list(layer.state_dict().values())


def weights(lib):
    return lib.linspace(0.5, 2, 6)


def one_index_a_window(n):
    return Fixed(np.zeros((1, 2) + (1,) * n, "int64") + 1)


PLAIN = """CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid
Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid Softplus Softshrink Softsign Softmax2d Tanh Tanhshrink
Flatten Dropout Dropout1d Dropout2d AlphaDropout FeatureAlphaDropout"""
PAIRWISE = "L1Loss MSELoss SmoothL1Loss HuberLoss KLDivLoss PoissonNLLLoss CosineSimilarity"


def spatial_layers(n, x):
    return [
        Layer(f"Conv{n}d", 4, 6, 3, padding=1, groups=2)(x),
        Layer(f"Conv{n}d", 4, 2, 2, padding="same", bias=False, padding_mode="circular")(x),
        Layer(f"ConvTranspose{n}d", 4, 2, 3, 2, 1, 1, dilation=2)(x),
        Layer(f"BatchNorm{n}d", 4)(x),
        Layer(f"InstanceNorm{n}d", 4)(x),
        Layer(f"InstanceNorm{n}d", 4, affine=True, track_running_stats=True)(x),
        Layer(f"LazyConv{n}d", 2, 3, groups=2)(x),
        Layer(f"LazyConvTranspose{n}d", 2, 2)(x),
        Layer(f"LazyBatchNorm{n}d")(x),
        Layer(f"LazyInstanceNorm{n}d")(x),
        *[Layer(f"{kind}Pool{n}d", 2)(x) for kind in ("Max", "Avg", "AdaptiveMax", "AdaptiveAvg")],
        Layer(f"LPPool{n}d", 2, 2)(x),
        Layer(f"MaxUnpool{n}d", 2)(T(1, 2, *[1] * n), one_index_a_window(n)),
        Layer(f"ConstantPad{n}d", 1, 0.5)(x),
        *[Layer(f"{k}Pad{n}d", 2)(x) for k in ("Zero", "Reflection", "Replication", "Circular")],
    ]


LAYERS = [
    *[Layer(name)(LINE) for name in PLAIN.split()],
    *[Layer(name, 1)(LINE) for name in ("Softmax", "Softmin", "LogSoftmax")],
    Layer("Threshold", 0.5, -1.0)(ROWS),
    Layer("RReLU", 0.2, 0.2)(ROWS),
    Layer("Dropout3d", 0.3)(VOLUME),
    Layer("Linear", 6, 2)(LINE),
    Layer("LazyLinear", 2)(LINE),
    Layer("Bilinear", 6, 6, 2)(ROWS, ROWS),
    *[layer for n, x in INPUTS.items() for layer in spatial_layers(n, x)],
    Layer("ConvTranspose2d", 4, 2, 3, 2)(IMAGE, output_size=(14, 13)),
    Layer("FractionalMaxPool2d", 2, output_ratio=0.7)(IMAGE),
    Layer("FractionalMaxPool3d", 2, 2)(VOLUME),
    Layer("BatchNorm1d", 6, momentum=None, bias=False)(ROWS),
    Layer("BatchNorm1d", 6, affine=False, track_running_stats=False)(ROWS),
    Layer("SyncBatchNorm", 4)(IMAGE),
    Layer("InstanceNorm1d", 4)(ROWS),
    Layer("LayerNorm", (4, 6))(LINE),
    Layer("RMSNorm", 6)(LINE),
    Layer("GroupNorm", 2, 4)(IMAGE),
    Layer("LocalResponseNorm", 3)(IMAGE),
    Layer("Embedding", 6, 3, padding_idx=-1, max_norm=1.0)(CLASSES),
    Layer("EmbeddingBag", 6, 3, include_last_offset=True)(CLASSES, Fixed([0, 1, 4])),
    Layer("Unflatten", 1, (2, 3))(ROWS),
    Layer("Unfold", 2, stride=2)(IMAGE),
    Layer("Fold", (3, 4), 2)(LINE),
    *[Layer(name, 2)(IMAGE) for name in ("PixelShuffle", "PixelUnshuffle", "ChannelShuffle")],
    Layer("Upsample", scale_factor=2, mode="bicubic")(IMAGE),
    Layer("UpsamplingNearest2d", 9)(IMAGE),
    Layer("UpsamplingBilinear2d", scale_factor=(2, 1))(IMAGE),
    Layer("RNN", 6, 3, 2, "relu", False)(LINE),
    Layer("RNN", 6, 3)(ROWS, T(1, 3)),
    Layer("GRU", 6, 3, 2, batch_first=True, dropout=0.4, bidirectional=True)(LINE),
    Layer("LSTM", 6, 3, 2, dropout=0.4)(LINE, (T(2, 4, 3), T(2, 4, 3))),
    Layer("LSTM", 6, 3, 2, bidirectional=True, proj_size=2)(LINE),
    Layer("RNNCell", 6, 3, False, "relu")(ROWS),
    Layer("GRUCell", 6, 3)(T(6), T(3)),
    Layer("LSTMCell", 6, 3)(ROWS, (T(4, 3), T(4, 3))),
    Layer("MultiheadAttention", 6, 2, 0.2)(LINE, LINE, LINE, PADDING, attn_mask=FUTURE),
    Layer("MultiheadAttention", 6, 2, 0.2, batch_first=True)(LINE, LINE, LINE, need_weights=False),
    Layer("MultiheadAttention", 6, 3, 0.0, False, True, True, 2, 5)(
        ROWS, T(3, 2), T(3, 5), attn_mask=T(3, 4, 3), average_attn_weights=False
    ),
    Layer("TransformerEncoderLayer", 6, 2, 8, activation="gelu", norm_first=True)(
        LINE, FUTURE, is_causal=True
    ),
    Layer("TransformerDecoderLayer", 6, 2, 8, batch_first=True)(LINE, T(3, 2, 6)),
    Layer("TransformerEncoder", lambda lib: lib.nn.TransformerEncoderLayer(6, 2, 8), 2)(
        LINE, None, PADDING
    ),
    Layer("TransformerDecoder", lambda lib: lib.nn.TransformerDecoderLayer(6, 2, 8), 2)(LINE, LINE),
    Layer("Transformer", 6, 2, 1, 2, 8)(
        LINE, LINE, tgt_mask=FUTURE, memory_key_padding_mask=PADDING
    ),
    *[Layer(name)(ROWS, UNIT) for name in (*PAIRWISE.split(), "PairwiseDistance")],
    Layer("NLLLoss", weights, ignore_index=0)(ROWS, CLASSES),
    Layer("CrossEntropyLoss", weights, label_smoothing=0.1)(ROWS, CLASSES),
    Layer("CrossEntropyLoss", size_average=False)(ROWS, CLASSES),
    Layer("BCELoss", weights)(UNIT, UNIT),
    Layer("BCEWithLogitsLoss", pos_weight=weights, reduction="none")(ROWS, UNIT),
    Layer("GaussianNLLLoss", full=True)(ROWS, ROWS, UNIT),
    Layer("CTCLoss", 1)(T(4, 2, 3, high=0), Fixed([[2, 0], [0, 0]]), Fixed([4, 3]), Fixed([2, 1])),
    Layer("SoftMarginLoss")(T(4), Fixed([1.0, -1, -1, 1])),
    Layer("HingeEmbeddingLoss", 2.0)(T(4), SIGNS),
    Layer("MarginRankingLoss", 0.5)(T(4), T(4), SIGNS),
    Layer("CosineEmbeddingLoss", -0.5)(ROWS, ROWS, SIGNS),
    Layer("MultiMarginLoss", 2, 0.5, weights)(ROWS, CLASSES),
    Layer("MultiLabelMarginLoss")(T(4), Fixed([3, 1, -1, 0])),
    Layer("MultiLabelSoftMarginLoss", weights)(ROWS, UNIT),
    Layer("TripletMarginLoss", 2.0, 1.0)(ROWS, ROWS, ROWS),
    Layer("TripletMarginWithDistanceLoss", distance_function=lambda lib: lib.nn.CosineSimilarity())(
        ROWS, ROWS, ROWS
    ),
    Layer("AdaptiveLogSoftmaxWithLoss", 6, 6, [2, 4], 1.5)(ROWS, CLASSES),
    Layer("LinearCrossEntropyLoss", 6, 6, bias=True)(ROWS, CLASSES),
]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=repr)


def test_no_layer_is_left_out():
    containers = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList"}
    bases = {"Sequential", "RNNBase", "RNNCellBase"}
    assert set(tensorlab.nn.modules.__all__) - containers - bases == {each.name for each in LAYERS}


@each_layer
def test_names_and_printing(layer):
    ours, theirs = layer.make(tensorlab), layer.make(torch)
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert repr(pickle.loads(pickle.dumps(copy.deepcopy(ours)))) == repr(theirs)


@each_layer
@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_results_gradients_and_state(layer, training):
    assert_same(layer.run(tensorlab, training), layer.run(torch, training), 2e-5)


@each_layer
def test_runs_on_a_gpu_that_is_not_the_current_one(layer, gpus):
    there, here = layer.run(tensorlab, False, "cuda:1"), layer.run(tensorlab, False)
    assert {str(t.device) for t in flatten(there) if t is not None} == {"cuda:1"}
    if not layer.name.startswith(("Lazy", "Fractional")):  # These draw from the GPU's own stream.
        assert_same(there, here)


def test_a_lazy_layer_takes_its_size_from_a_checkpoint():
    nn = tensorlab.nn
    trained = nn.Sequential(nn.Conv1d(4, 6, 2, groups=2), nn.BatchNorm1d(6), nn.Linear(5, 2))
    lazy = nn.Sequential(nn.LazyConv1d(6, 2, groups=2), nn.LazyBatchNorm1d(), nn.LazyLinear(2))
    parameters = list(lazy.parameters())
    lazy.load_state_dict(trained.state_dict())
    assert repr(lazy) == repr(trained)
    assert_same(parameters, list(trained.parameters()))


def test_adaptive_softmax_gives_every_class_a_probability():
    def run(lib):
        layer = Layer("AdaptiveLogSoftmaxWithLoss", 6, 9, [2, 5], 1.5).make(lib)
        rows = lib.randn(5, 6)
        return layer.log_prob(rows), layer.predict(rows)

    assert_same(run(tensorlab), run(torch))


def test_a_pretrained_embedding_is_frozen_and_shares_its_matrix():
    matrix = tensorlab.ones(3, 2)
    layer = tensorlab.nn.Embedding.from_pretrained(matrix, padding_idx=0)
    assert not layer.weight.requires_grad
    assert layer.weight.data_ptr() == matrix.data_ptr()
    assert matrix.sum().item() == 6


def test_batch_norm_loads_a_checkpoint_that_has_no_counter():
    layer = tensorlab.nn.BatchNorm1d(2)
    state = {key: value + 1 for key, value in layer.state_dict().items() if "batches" not in key}
    layer.load_state_dict(state)
    assert layer.running_var.tolist() == [2, 2]
    assert len(state) == 4
