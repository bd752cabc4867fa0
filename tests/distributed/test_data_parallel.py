import pytest
import torch

import tensorlab
from tensorlab import lab, nn
from tests.support.oracle import assert_same


def train(lib, wrap):
    lib.manual_seed(0)
    net = lib.nn.Sequential(lib.nn.Linear(5, 32), lib.nn.GELU(), lib.nn.Linear(32, 3))
    x, y = lib.randn(14, 5), lib.randint(3, (14,))
    model = wrap(net)
    optimizer = lib.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(10):
        optimizer.zero_grad()
        logits = model(x)
        lib.nn.functional.cross_entropy(logits, y.to(logits.device)).backward()
        optimizer.step()
    return list(net.parameters())


@pytest.mark.parametrize("count", [1, 2, 4])
def test_same_weights_as_one_device_and_the_first_fills_first(count):
    with lab.record(simulate=count) as run:
        weights = train(tensorlab, lambda net: nn.DataParallel(net.cuda()))
        assert_same(weights, train(torch, lambda net: net), 1e-5)
    summary = run.summary()
    first, *others = (summary["devices"][f"cuda:{n}"]["peak_allocated"] for n in range(count))
    assert all(0 < peak < first for peak in others)
    if count > 1:
        assert {"scatter", "replicate", "gather"} <= {row["op"] for row in summary["transfers"]}


def test_nests_scalars_and_small_batches(gpus):
    class Net(nn.Module):
        def forward(self, pair, *, scale):
            return {"sum": (pair[0] + pair[1]).sum() * scale, "rows": pair[0]}

    model, x = nn.DataParallel(Net()), tensorlab.arange(3.0)
    result = model((x, x), scale=10)
    assert (result["sum"].tolist(), result["rows"].tolist()) == ([20, 40], [0, 1, 2])
    assert model((x[2:], x[2:]), scale=1)["sum"].tolist() == [4]


def test_a_model_in_the_wrong_place_is_named(gpus):
    with pytest.raises(RuntimeError, match="weight is on cpu"):
        nn.DataParallel(nn.Linear(1, 1))(tensorlab.ones(2, 1))
