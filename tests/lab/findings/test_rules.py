from collections import Counter
from contextlib import nullcontext

import pytest

import tensorlab
from tensorlab import lab
from tests.support.correct_programs import CORRECT
from tests.support.mistakes import MISTAKES

HINTS = {"made-on-cpu", "scalar-tensor", "needless-graph"}
pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")
each_mistake = pytest.mark.parametrize("mistake", MISTAKES, ids=lambda m: m.program.__name__)


def recording():
    return lab.record(simulate="2xT4:64MiB", check_values=True)


@each_mistake
def test_a_mistake_is_found_on_its_line(mistake):
    with (
        recording() as run,
        pytest.raises(RuntimeError) if mistake.raises else nullcontext() as raised,
    ):
        mistake.program(tensorlab, fixed=False)
    findings = run.summary()["findings"]
    assert run.summary()["notes"] == []
    assert {each["kind"] for each in findings} - {"device-mismatch"} <= {mistake.kind}
    (finding,) = [each for each in findings if each["kind"] == mistake.kind]
    assert (finding["file"], finding["line"]) == (
        mistake.program.__code__.co_filename,
        mistake.line,
    )
    assert mistake.mentions in finding["message"] + finding["fix"]
    usual = "hint" if mistake.kind in HINTS else "warning"
    assert finding["severity"] == ("error" if mistake.raises else usual)
    if mistake.raises:
        assert finding["message"] in str(raised.value) and finding["fix"] in str(raised.value)


@each_mistake
def test_its_fixed_twin_gets_no_finding(mistake):
    with recording() as run:
        mistake.program(tensorlab, fixed=True)
    assert run.summary()["findings"] == run.summary()["notes"] == []


@pytest.mark.parametrize("program", CORRECT, ids=lambda program: program.__name__)
def test_a_correct_program_gets_no_finding(program):
    with recording() as run:
        program(tensorlab)
    assert run.summary()["findings"] == run.summary()["notes"] == []


def test_each_kind_has_three_programs():
    counts = Counter(mistake.kind for mistake in MISTAKES)
    assert len(counts) == 17 and min(counts.values()) >= 3


def test_repeats_fold_into_one_finding_with_their_cost():
    with recording() as run:
        table = tensorlab.ones(250)
        for _ in range(10):
            table.cuda().sum()
    summary = run.summary()
    (finding,) = summary["findings"]
    assert (finding["count"], finding["bytes"], finding["modelled"]) == (10, 10_000, True)
    assert finding["seconds"] == pytest.approx(summary["transfers"][0]["seconds"])


def test_nested_recordings_advise_once():
    with recording(), lab.record(), pytest.raises(RuntimeError) as raised:
        tensorlab.ones(2) + tensorlab.ones(2, device="cuda")
    assert str(raised.value).count("[device-mismatch]") == 1


def test_without_value_checks_a_nan_loss_says_how_to_get_them():
    with lab.record() as run:
        tensorlab.tensor([-1.0], requires_grad=True).log().sum().backward()
    summary = run.summary()
    assert summary["findings"] == []
    assert "check_values=True" in summary["notes"][0]


@pytest.mark.parametrize("convert", ["x.half()", "x.to(tensorlab.int64)"])
def test_a_discarded_conversion_is_found_and_a_kept_one_is_not(convert):
    def kinds(statement):
        with lab.record() as run:
            exec(statement, {"x": tensorlab.ones(2), "tensorlab": tensorlab})
        return [finding["kind"] for finding in run.summary()["findings"]]

    assert (kinds(convert), kinds(f"x = {convert}")) == (["discarded-move"], [])


@pytest.mark.parametrize("trains", [True, False])
def test_graphs_that_pile_up_are_found_though_an_older_one_dies(trains):
    older = weight = tensorlab.ones(2, requires_grad=True)
    with lab.record():
        for _ in range(20):
            older = older.sin()
    results = []
    with lab.record() as run:
        for _ in range(10):
            results.append((weight * 2).sum())
            if trains:
                results[-1].backward()
            older = None
    assert "graph-retained" in [each["kind"] for each in run.summary()["findings"]]
