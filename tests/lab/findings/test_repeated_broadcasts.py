"""A call that the dispatcher has kept is judged as its first was."""

import tensorlab as torch
from tensorlab import lab


def test_indices_that_keep_their_dimension_broadcast_on_purpose_at_every_call():
    scores, weight = torch.eye(5), torch.ones(5, requires_grad=True)
    with lab.record() as run:
        for _ in range(4):
            (scores.max(1, keepdim=True).indices * weight).sum().backward()
    assert run.summary()["findings"] == []
