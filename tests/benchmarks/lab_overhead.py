"""What watching costs: `python -m tests.benchmarks.lab_overhead [steps] [ops] [events] [views]`.

`steps` trains with the lab off and with a live dashboard, whose snapshots are taken and encoded
as for a browser, though none is there. `ops` times recording alone. `events` records ten million
events. `views` times large reports in Chromium. It exits with 1 if a figure misses its target.
"""

import argparse
import resource
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import tensorlab as torch
from tensorlab import lab, nn
from tests.support.sample_models import GPT, next_token_loss, unrolled_loss

STEP_TARGETS = {"mlp": 1.15, "gpt": 1.05}
OP_TARGET_MICROSECONDS = 3
EVENTS = 10_000_000
MEMORY_TARGET_MB = 100
DRAWING_TARGET_SECONDS = 1
FRAME_TARGET_MILLISECONDS = 20

NOTE_WHEN_DRAWN = """new MutationObserver(() => {
    if (document.querySelector(".tl-root")) window.loadedAt ??= performance.now();
    if (document.querySelector(".tl-box")) window.drawnAt ??= performance.now();
}).observe(document, { childList: true, subtree: true })"""
TIME_SCROLLING = """async (list) => {
    const start = performance.now();
    for (let frame = 0; frame < 200; frame++) {
        list.scrollTop += 300;
        await new Promise(requestAnimationFrame);
    }
    return (performance.now() - start) / 200;
}"""


def mlp(device):
    model = nn.Sequential(
        nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
    ).to(device)
    x, y = torch.randn(128, 784, device=device), torch.randint(10, (128,), device=device)
    return model, lambda: nn.functional.cross_entropy(model(x), y)


def gpt(device):
    model = GPT(layers=4, width=128).to(device)
    return model, lambda: next_token_loss(model, device, batch=12, length=64)


@contextmanager
def dashboard():
    with lab.record() as run:
        widget = lab.Dashboard(run)
        yield
        widget.close()


def seconds_per_call(work, surroundings, clock, duration):
    with surroundings():
        for stretch in (duration / 2, duration):  # The first warms up.
            calls, start = 0, clock()
            while (elapsed := clock() - start) < stretch:
                work()
                calls += 1
    return elapsed / calls


def compare(work, watched, options):
    """Pairs of times, unwatched and watched, taken in turn so that drift hits both alike."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    return [
        [seconds_per_call(work, each, clock, options.seconds) for each in (nullcontext, watched)]
        for _ in range(options.rounds)
    ]


def steps(options):
    for name, build in (("mlp", mlp), ("gpt", gpt)):
        model, loss_of = build(options.device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

        def step(optimizer=optimizer, loss_of=loss_of):
            optimizer.zero_grad()
            loss_of().backward()
            optimizer.step()

        pairs = compare(step, dashboard, options)
        ratio = statistics.median(on / off for off, on in pairs)
        alone = statistics.median(off for off, _ in pairs) * 1e3
        text = f"{name} step: {alone:.2f} ms, and {ratio:.3f} times that with a live dashboard"
        yield text, ratio, STEP_TARGETS[name]


def ops(options):
    count = 1000
    for label, tracked in (("an op", False), ("an op that builds a node", True)):
        a = torch.ones(8, device=options.device, requires_grad=tracked)

        def multiply(a=a):
            for _ in range(count):
                a * a

        pairs = compare(multiply, lab.record, options)
        added = statistics.median(on - off for off, on in pairs) / count * 1e6
        yield f"recording adds {added:.2f} µs to {label}", added, OP_TARGET_MICROSECONDS


def peak_resident_mb():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def events(options):
    """Each turn makes at least ten: two kernels, a copy, a wait, three allocations and frees."""
    turns = EVENTS // 10
    with torch.cuda.simulate(2):
        a = torch.ones(8, device="cuda")
        (a * a).to("cuda:1").neg()
        before = peak_resident_mb()
        with lab.record() as run:
            for _ in range(turns):
                (a * a).to("cuda:1").neg()
                torch.cuda.synchronize()
        summary = run.summary()
    grown = peak_resident_mb() - before
    yield f"the process grew by {grown:.0f} MB over {EVENTS:,} events", grown, MEMORY_TARGET_MB
    totals = [
        sum(row["count"] for row in summary[key]) for key in ("kernels", "transfers", "syncs")
    ]
    totals.append(sum(row["bytes"] for row in summary["transfers"]))
    wrong = sum(got != each * turns for got, each in zip(totals, (2, 1, 1, 32), strict=True))
    yield f"kernels, copies, waits and bytes are {totals}: {wrong} wrong", wrong, 0


def deep_gpt():
    model = GPT(layers=12).cuda()
    next_token_loss(model, "cuda").backward()
    return model


def long_rnn():
    weights = [torch.eye(4, device="cuda", requires_grad=True) for _ in range(2)]
    unrolled_loss(*weights, steps=1000).backward()
    return weights


def many_tensors():
    return [torch.empty(1, device="cuda") for _ in range(10_000)]


def views(options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-background-networking", "--disable-gpu"],
        )
        page, report = browser.new_page(), Path(folder, "report.html")
        page.add_init_script(NOTE_WHEN_DRAWN)

        def open_report_of(program):
            with lab.record(simulate=1) as run:
                kept = program()  # noqa: F841
            run.to_html(report)
            page.goto(report.as_uri())

        open_report_of(many_tensors)
        page.get_by_role("tab", name="Placement").click()
        page.get_by_role("button", name="kept").click()
        frame = page.locator(".tl-list").first.evaluate(TIME_SCROLLING)
        yield f"10,000 tensors scroll at {frame:.1f} ms a frame", frame, FRAME_TARGET_MILLISECONDS
        for label, program in (("a 12-layer GPT", deep_gpt), ("a 1,000-step RNN", long_rnn)):
            open_report_of(program)
            page.locator(".tl-box").first.wait_for()
            drawn = page.evaluate("window.drawnAt") / 1e3
            loaded = page.evaluate("window.loadedAt") / 1e3
            seconds = drawn - loaded
            text = f"{label}: the report loads in {loaded:.2f} s, the graph takes {seconds:.2f} s"
            yield text, seconds, DRAWING_TARGET_SECONDS


def main():
    # `events` goes first, since it reads the growth of the process's peak.
    parts = {part.__name__: part for part in (events, steps, ops, views)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--device", default="cpu", help="for steps and ops")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2.0, help="of each timing")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    missed = False
    for name, part in parts.items():
        for text, figure, target in part(options) if name in (options.parts or parts) else ():
            print(f"{text} ({'within' if figure <= target else 'MISSES'} {target})", flush=True)
            missed |= figure > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
