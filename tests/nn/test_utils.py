import copy
import math

import pytest
import torch

import tensorlab
from tests.support.oracle import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def compare(run):
    results = []
    for lib in (tensorlab, torch):
        lib.manual_seed(2)
        results.append(run(lib))
    assert_same(*results)


def trained(lib):
    model = lib.nn.Sequential(lib.nn.Linear(3, 4), lib.nn.Linear(4, 2))
    model(lib.randn(5, 3)).square().sum().backward()
    return model


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize(("limit", "power"), [(0.5, 2), (0.5, 1), (0.1, math.inf), (1e3, 2)])
def test_clipping_by_norm(limit, power):
    def run(lib):
        model = trained(lib)
        return lib.nn.utils.clip_grad_norm_(model.parameters(), limit, power), gradients(model)

    compare(run)


def test_clipping_by_value():
    def run(lib):
        model = trained(lib)
        lib.nn.utils.clip_grad_value_(model.parameters(), 0.3)
        return gradients(model)

    compare(run)


def test_clipping_spans_gpus(gpus):
    parameters = [tensorlab.zeros(1, device=f"cuda:{index}") for index in (1, 0)]
    for parameter, value in zip(parameters, (3.0, 4.0), strict=True):
        parameter.grad = parameter + value
    total = tensorlab.nn.utils.clip_grad_norm_(parameters, 1)
    assert (total.item(), str(total.device)) == (5, "cuda:1")
    assert [each.grad.item() for each in parameters] == pytest.approx([0.6, 0.8])


def test_a_non_finite_norm_can_be_refused_before_it_spreads():
    parameter = tensorlab.zeros(2)
    parameter.grad = tensorlab.tensor([1, math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        tensorlab.nn.utils.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
    assert parameter.grad[0].item() == 1


def test_parameters_as_a_vector():
    def run(lib):
        model = trained(lib)
        vector = lib.nn.utils.parameters_to_vector(model.parameters())
        lib.nn.utils.vector_to_parameters(vector.flip(0), model.parameters())
        return vector, list(model.parameters())

    compare(run)


def test_skip_init_draws_nothing():
    before = tensorlab.get_rng_state()
    layer = tensorlab.nn.utils.skip_init(tensorlab.nn.Linear, 3, 2)
    assert (layer.weight.shape, layer.weight.device.type) == ((2, 3), "cpu")
    assert tensorlab.equal(before, tensorlab.get_rng_state())


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_recurrent_layers_take_packed_sequences(name, batch_first):
    def run(lib):
        rnn = lib.nn.utils.rnn
        layer = getattr(lib.nn, name)(3, 2, 2, bidirectional=True, dropout=0.3)
        sequences = [lib.randn(length, 3, requires_grad=True) for length in (2, 5, 1, 2)]
        padded = rnn.pad_sequence(sequences, batch_first, 7.0)
        packed = rnn.pack_padded_sequence(padded, [2, 5, 1, 2], batch_first, enforce_sorted=False)
        state = lib.randn(4, 4, 2)
        output, last = layer(packed, (state, -state) if name == "LSTM" else state)
        unpacked = rnn.pad_packed_sequence(output, batch_first, -1.0, total_length=6)
        (unpacked[0].square().sum() + last[0].sum()).backward()
        return padded, packed, unpacked, last, gradients(layer), [each.grad for each in sequences]

    compare(run)


def test_lists_of_sequences():
    def run(lib):
        rnn, sequences = lib.nn.utils.rnn, [lib.randn(length, 2) for length in (4, 2, 1)]
        packed = rnn.pack_sequence(sequences).double()
        return packed, rnn.unpack_sequence(packed), rnn.pad_sequence(sequences, padding_side="left")

    compare(run)


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host(gpus):
    sequences = [tensorlab.ones(1), tensorlab.ones(2)]
    packed = tensorlab.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False).cuda(1)
    assert [str(each.device) for each in packed] == ["cuda:1", "cpu", "cuda:1", "cuda:1"]


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1, 2], "decreasing"), ([2, 0], "greater than 0"), ([4, 1], "at most 3")],
)
def test_bad_lengths_are_refused(lengths, message):
    with pytest.raises(RuntimeError, match=message):
        tensorlab.nn.utils.rnn.pack_padded_sequence(tensorlab.ones(3, 2), lengths)


@pytest.mark.parametrize("norm", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("kind", ["Conv1d", "ConvTranspose1d"])
@pytest.mark.parametrize("by_hook", [True, False])
def test_normalised_weights(norm, kind, by_hook):
    def run(lib):
        utils, x = lib.nn.utils, lib.randn(2, 3, 5)
        layer = getattr(utils if by_hook else utils.parametrizations, norm)(
            getattr(lib.nn, kind)(3, 4, 2)
        )
        (layer(x).square().sum() + layer(x).sum()).backward()
        seen = [list(layer.state_dict()), list(layer.state_dict().values()), gradients(layer)]
        seen += [layer.eval()(x), type(layer).__name__]
        if by_hook:
            getattr(utils, f"remove_{norm}")(layer)
        else:
            utils.parametrize.remove_parametrizations(layer, "weight")
        return seen, list(layer.state_dict()), layer(x), type(layer).__name__

    compare(run)


def test_parametrizations_stack_and_can_be_assigned_through():
    def run(lib):
        class Doubled(lib.nn.Module):
            def forward(self, weight):
                return 2 * weight

            def right_inverse(self, weight):
                return weight / 2

        parametrize, layer = lib.nn.utils.parametrize, lib.nn.Linear(2, 2)
        first = layer.weight
        for name in ("weight", "weight", "bias"):
            parametrize.register_parametrization(layer, name, Doubled())
        assert layer.parametrizations.weight.original is first
        with parametrize.cached():
            assert layer.weight is layer.weight
        layer.bias = lib.ones(2)
        twin = copy.deepcopy(layer)
        seen = [twin.weight, twin.bias, list(twin.state_dict())]
        parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
        return seen, layer.weight, layer.bias, parametrize.is_parametrized(layer, "weight")

    compare(run)


def test_a_refused_parametrization_leaves_the_module_as_it_was():
    layer = tensorlab.nn.Linear(2, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        tensorlab.nn.utils.parametrize.register_parametrization(
            layer, "weight", tensorlab.nn.Flatten(0)
        )
    assert list(layer.state_dict()) == ["weight", "bias"]
    assert type(layer) is tensorlab.nn.Linear


@pytest.mark.parametrize("can_invert", [True, False])
def test_a_parametrization_is_inverted_once_if_it_can_be(can_invert):
    def run(lib):
        class Doubled(lib.nn.Module):
            def forward(self, original):
                return original * 2

            def right_inverse(self, weight):
                if not can_invert:
                    raise NotImplementedError
                return weight.div_(2)

        register = lib.nn.utils.parametrize.register_parametrization
        return register(lib.nn.Linear(2, 2), "weight", Doubled()).weight

    compare(run)


def test_a_parametrized_tensor_with_no_inverse_cannot_be_assigned():
    nn = tensorlab.nn
    layer = nn.utils.parametrize.register_parametrization(nn.Linear(2, 2), "weight", nn.Tanh())
    with pytest.raises(RuntimeError, match="Tanh does not implement right_inverse"):
        layer.weight = tensorlab.ones(2, 2)


def test_weight_norm_reads_checkpoints_of_its_older_form():
    def run(lib):
        older = lib.nn.Sequential(lib.nn.utils.weight_norm(lib.nn.Linear(2, 3)))
        newer = lib.nn.Sequential(lib.nn.utils.parametrizations.weight_norm(lib.nn.Linear(2, 3)))
        newer.load_state_dict(older.state_dict())
        return newer[0].weight

    compare(run)
