import pytest

import tensorlab as torch
from tensorlab import lab
from tests.support.mistakes import regression, step

pytestmark = pytest.mark.usefixtures("gpus")


def spend():
    return torch.ones(2**18).cuda().sum().item()


SPENDING_LINE = f"test_expect.py:{spend.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize(
    ("keyword", "enough"), [("max_memory", 2**20 + 512), ("max_transfers", 2), ("max_syncs", 2)]
)
def test_a_limit_holds_to_the_unit_and_names_the_line(keyword, enough):
    with lab.expect(**{keyword: enough}):
        spend()
    with (
        pytest.raises(AssertionError, match=f"(?s){keyword}.*{SPENDING_LINE}"),
        lab.expect(**{keyword: enough - 1}),
    ):
        spend()


@pytest.mark.parametrize("size", ["1MiB", "1.04 MB", "1e6", 1e6, "1024 kib"])
def test_sizes_are_read_as_people_type_them(size):
    with pytest.raises(AssertionError, match="max_memory"), lab.expect(max_memory=size):
        spend()


def test_a_leak_is_named_but_gradients_and_optimizer_state_are_none():
    model, optimizer, x, _ = regression(torch)
    cache = []
    with lab.expect(no_leaks=True):
        step(optimizer, model(x).sum())
    with pytest.raises(AssertionError, match=r"512 bytes +cache\[0\]"), lab.expect(no_leaks=True):
        cache.append(x * 2)


def test_no_findings_checks_values_and_lets_hints_pass():
    with lab.expect(no_findings=True) as run:
        [torch.ones(2).cuda() for _ in range(4)]
    assert run.summary()["findings"][0]["severity"] == "hint"
    with pytest.raises(AssertionError, match="nan-source"), lab.expect(no_findings=True):
        torch.zeros(1, requires_grad=True).log().sum().backward()


def test_the_blocks_own_error_is_not_hidden():
    with pytest.raises(KeyError), lab.expect(max_transfers=0):
        {}[spend()]


@pytest.mark.parametrize(
    "keywords",
    [
        {"max_memory": "lots"},
        {"max_syncs": -1},
        {"max_syncs": "3"},
        {"no_leaks": "no"},
        {"max_mem": 1},
    ],
)
def test_a_bad_budget_is_refused(keywords):
    with pytest.raises((ValueError, TypeError), match=r"lots|max_syncs|no_leaks|max_mem"):
        lab.expect(**keywords)
