"""Recurrent layers, and their cells of one step."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import tensorlab
from tensorlab import Tensor
from tensorlab._ops.nn.dropouts import check_probability
from tensorlab.nn import functional as F
from tensorlab.nn import init
from tensorlab.nn.modules._parts import Device, Dtype, add_parameter, joined, settings
from tensorlab.nn.modules._unrolling import GATES, States, Weights, run, run_stretches
from tensorlab.nn.modules.module import Module
from tensorlab.nn.utils.rnn import PackedSequence, _runs

__all__ = ["GRU", "GRUCell", "LSTM", "LSTMCell", "RNN", "RNNBase", "RNNCell", "RNNCellBase"]

_KINDS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


def _shapes(gates: int, features: int, hidden: int, state: int) -> list[tuple[int, ...]]:
    wide = gates * hidden
    return [(wide, features), (wide, state), (wide,), (wide,), (state, hidden)]


def _first_states(hx: Any, like: Tensor, shapes: Sequence[tuple[int, ...]]) -> States:
    if hx is None:
        return [like.new_zeros(shape) for shape in shapes]
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    given = [tuple(state.shape) for state in states]
    if given != list(shapes):
        expected, got = (" and ".join(map(str, each)) for each in (shapes, given))
        raise RuntimeError(f"Expected hidden size {expected}, got {got}")
    return states


def _as_returned(states: States) -> Any:
    return states[0] if len(states) == 1 else tuple(states)


class _Recurrent(Module):
    input_size: int
    hidden_size: int

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size) if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, input: Tensor, *ndims: int) -> None:
        if input.ndim not in ndims:
            expected = " or ".join(f"{ndim}D" for ndim in ndims)
            raise ValueError(
                f"{type(self).__name__}: Expected input to be {expected}, got {input.ndim}D instead"
            )
        if input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got "
                f"{input.shape[-1]}"
            )


class RNNBase(_Recurrent):
    """A stack of recurrent layers. `mode` is "LSTM", "GRU", "RNN_TANH" or "RNN_RELU".

    It takes an input (time, batch, features), the same without a batch, or a `PackedSequence`, and
    returns the last layer's outputs and every layer's last state.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        if mode not in GATES:
            raise ValueError(f"Unrecognized RNN mode {mode!r}; use one of {', '.join(GATES)}")
        if min(input_size, hidden_size, num_layers) <= 0 or not 0 <= proj_size < hidden_size:
            raise ValueError(
                f"input_size ({input_size}), hidden_size ({hidden_size}) and num_layers "
                f"({num_layers}) must be greater than zero, and proj_size ({proj_size}) from 0 to "
                "below hidden_size"
            )
        if proj_size and mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        check_probability(dropout)
        if dropout and num_layers == 1:
            warnings.warn("dropout acts between layers, and num_layers is 1", stacklevel=3)
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional, self.proj_size = float(dropout), bidirectional, proj_size
        state = proj_size or hidden_size
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            features = state * len(suffixes) if layer else input_size
            shapes = _shapes(GATES[mode], features, hidden_size, state)
            for suffix in suffixes:
                for kind, shape, present in zip(_KINDS, shapes, self._present(), strict=True):
                    if present:
                        add_parameter(self, kind + suffix, True, shape, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + bool(self.bidirectional)]

    def _present(self) -> tuple[bool, ...]:
        return True, True, self.bias, self.bias, self.proj_size > 0

    def _weights(self, suffix: str) -> Weights:
        pairs = zip(_KINDS, self._present(), strict=True)
        return [getattr(self, kind + suffix) if present else None for kind, present in pairs]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[w for w in self._weights(suffix) if w is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """Does nothing: here the weights need not lie side by side."""

    def _state_shapes(self, *batch: int) -> list[tuple[int, ...]]:
        count = self.num_layers * (1 + bool(self.bidirectional))
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
        return [(count, *batch, size) for size in sizes]

    def _run_layers(self, stretches: list[Tensor], states: States) -> tuple[list[Tensor], States]:
        firsts, lasts = zip(*[state.unbind() for state in states], strict=True), []
        for layer in range(self.num_layers):
            if layer:
                stretches = [F.dropout(each, self.dropout, self.training) for each in stretches]
            directions = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                weights = self._weights(suffix)
                outputs, last = run_stretches(
                    self.mode, stretches, next(firsts), weights, bool(reverse)
                )
                directions.append(outputs)
                lasts.append(last)
            pairs = zip(*directions, strict=True)
            stretches = [
                tensorlab.cat(pair, 2) if self.bidirectional else pair[0] for pair in pairs
            ]
        return stretches, [tensorlab.stack(parts) for parts in zip(*lasts, strict=True)]

    def _forward_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, States]:
        self._check_input(input.data, 2)
        states = _first_states(hx, input.data, self._state_shapes(int(input.batch_sizes[0])))
        if hx is not None and input.sorted_indices is not None:
            states = [state.index_select(1, input.sorted_indices) for state in states]
        outputs, states = self._run_layers(_runs(input), states)
        if input.unsorted_indices is not None:
            states = [state.index_select(1, input.unsorted_indices) for state in states]
        return input._replace(data=tensorlab.cat([each.flatten(0, 1) for each in outputs])), states

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, PackedSequence):
            packed, states = self._forward_packed(input, hx)
            return packed, _as_returned(states)
        self._check_input(input, 2, 3)
        if input.ndim == 2:
            states = [
                state.unsqueeze(1) for state in _first_states(hx, input, self._state_shapes())
            ]
            (output,), states = self._run_layers([input.unsqueeze(1)], states)
            return output.squeeze(1), _as_returned([state.squeeze(1) for state in states])
        steps = input.transpose(0, 1) if self.batch_first else input
        states = _first_states(hx, input, self._state_shapes(steps.shape[1]))
        (output,), states = self._run_layers([steps], states)
        return output.transpose(0, 1) if self.batch_first else output, _as_returned(states)

    def extra_repr(self) -> str:
        options = settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )
        return joined(self.input_size, self.hidden_size, options)


class RNN(RNNBase):
    """Layers of `h = tanh(W_ih x + b_ih + W_hh h + b_hh)`, or of the same with "relu".

    The arguments after `nonlinearity` are those of `RNNBase`, from `bias` on.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = _plain_mode(nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory, whose state is `(h, c)`. Its arguments are those of `RNNBase`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. Its arguments are those of `RNNBase`."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """The parameters of one step with `num_chunks` gates."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        shapes = _shapes(num_chunks, input_size, hidden_size, hidden_size)
        for kind, shape, present in zip(_KINDS, shapes, (True, True, bias, bias), strict=False):
            add_parameter(self, kind, present, shape, device, dtype)
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Any) -> Any:
        self._check_input(input, 1, 2)
        shape = (*input.shape[:-1], self.hidden_size)
        states = _first_states(hx, input, [shape] * (1 + (mode == "LSTM")))
        weights = self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh, None
        if input.ndim == 2:
            return _as_returned(run(mode, input[None], states, weights, False)[1])
        states = run(mode, input[None, None], [state[None] for state in states], weights, False)[1]
        return _as_returned([state.squeeze(0) for state in states])

    def extra_repr(self) -> str:
        return joined(self.input_size, self.hidden_size, settings(self, bias=True))


class RNNCell(RNNCellBase):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_plain_mode(self.nonlinearity), input, hx)

    def extra_repr(self) -> str:
        return joined(super().extra_repr(), settings(self, nonlinearity="tanh"))


class LSTMCell(RNNCellBase):
    """One step of an `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._step("LSTM", input, hx)


class GRUCell(RNNCellBase):
    """One step of a `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)
