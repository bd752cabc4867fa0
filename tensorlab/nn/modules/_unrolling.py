"""Running one direction of one recurrent layer over sequences that may end at different times."""

from __future__ import annotations

from collections.abc import Sequence

import tensorlab
from tensorlab import Tensor
from tensorlab._core.dispatch import apply
from tensorlab._ops.nn.recurrent_kernels import Gru, Lstm, Rnn
from tensorlab.nn import functional as F

States = Sequence[Tensor]  # The hidden state, and for an LSTM the cell state after it.
Weights = Sequence[Tensor | None]  # Of the input, of the state, their biases, and a projection.

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def run(
    mode: str, input: Tensor, states: States, weights: Weights, reverse: bool
) -> tuple[Tensor, States]:
    """The outputs for an input (time, batch, features), and the last states."""
    if weights[4] is not None:
        return _run_projected(input, states, weights, reverse)
    op = {"LSTM": Lstm, "GRU": Gru}.get(mode, Rnn)
    options = (reverse, mode == "RNN_RELU") if op is Rnn else (reverse,)
    output, *rest = apply(op, input, *states, *weights[:4], *options)
    return output, rest[: len(states)]


def _run_projected(
    input: Tensor, states: States, weights: Weights, reverse: bool
) -> tuple[Tensor, States]:
    w_ih, w_hh, b_ih, b_hh, w_hr = weights
    assert w_ih is not None and w_hh is not None and w_hr is not None
    (h, c), order, outputs = states, -1 if reverse else 1, []
    for step in F.linear(input, w_ih, b_ih).unbind()[::order]:
        i, f, g, o = (step + F.linear(h, w_hh, b_hh)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = F.linear(o.sigmoid() * c.tanh(), w_hr)
        outputs.append(h)
    return tensorlab.stack(outputs[::order]), (h, c)


def run_stretches(
    mode: str, stretches: Sequence[Tensor], states: States, weights: Weights, reverse: bool
) -> tuple[list[Tensor], States]:
    """`run` over stretches of time in turn. Each has the first rows of the batch, or all."""
    order, outputs = -1 if reverse else 1, []
    for stretch in stretches[::order]:
        count = stretch.shape[1]
        if count == len(states[0]):
            output, states = run(mode, stretch, states, weights, reverse)
        else:
            output, moved = run(
                mode, stretch, [state[:count] for state in states], weights, reverse
            )
            pairs = zip(moved, states, strict=True)
            states = [tensorlab.cat([new, old[count:]]) for new, old in pairs]
        outputs.append(output)
    return outputs[::order], states
