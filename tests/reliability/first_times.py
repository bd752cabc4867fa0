"""A program: Ctrl-C during something that a process does only once, and then the same again.

    python first_times.py NAME COUNT

Each of COUNT seeded moments gets a fork of its own, and a real signal. Every other one is delicate:
in a finaliser, at the start of a package, or while an extension module sets itself up.
"""

import _imp
import json
import os
import random
import signal
import sys
import tempfile
import traceback
from pathlib import Path

# What is done beforehand, the cell that is interrupted, and what must hold after its second run.
CELLS = {
    "import": (
        "",
        "import tensorlab as torch",
        "x = torch.ones(2, requires_grad=True); (x * 3).sum().backward()\n"
        "assert x.grad.tolist() == [3, 3] and type(x) is torch.Tensor",
    ),
    "attribute": (
        "import tensorlab as torch",
        "torch.nn, torch.optim, torch.distributions",
        "layer = torch.nn.modules.linear.Linear(1, 1); torch.optim.sgd.SGD(layer.parameters())\n"
        "normal = torch.distributions.Normal(0.0, 1.0)\n"
        "assert torch.distributions.kl.kl_divergence(normal, normal).item() == 0",
    ),
    "statement": (
        "import tensorlab as torch",
        "import tensorlab.nn.functional as F\nfrom tensorlab.utils.data import DataLoader",
        "assert F is torch.nn.functional and torch.nn.modules.linear.Linear is torch.nn.Linear\n"
        "assert DataLoader is torch.utils.data.dataloader.DataLoader\n"
        "assert F.relu(next(iter(DataLoader([-1.0, 2.0], 2)))).tolist() == [0, 2]",
    ),
    "libraries": (
        "import tensorlab as torch",
        "y = torch.tensor([3.0]).lgamma().exp().bfloat16()",
        "assert y.item() == 2",
    ),
    "kernel": (
        "import tensorlab as torch; x = torch.ones(20_000)",
        "y = torch.compile(lambda t: t * 2 + 1)(x.repeat(8))",
        "assert y.sum().item() == 480_000",
    ),
}


def watched(cell, names, moment=None):
    """Run a cell with a Ctrl-C at a moment. Return its count of moments, and the delicate ones."""
    seen, depth, delicate = 0, 0, []

    def tick(frame, event, argument):
        nonlocal seen, depth
        if event.startswith("c_") and argument in (_imp.create_dynamic, _imp.exec_dynamic):
            depth += 1 if event == "c_call" else -1
        # Python itself drops a Ctrl-C that lands in the weak reference's callback of an import.
        if event in ("call", "c_return") and frame.f_code.co_name != "cb":
            seen += 1
            in_a_package = frame.f_code.co_name == "<module>" and "__path__" in frame.f_globals
            if depth or frame.f_code.co_name == "__del__" or (in_a_package and event == "call"):
                delicate.append(seen)
            if seen == moment:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

    sys.setprofile(tick)
    try:
        exec(cell, names)
    finally:
        sys.setprofile(None)
    return seen, delicate


def survives(cell, check, names, moment):
    try:
        seen, _ = watched(cell, names, moment)
    except KeyboardInterrupt:
        pass
    else:
        assert seen < moment, "the Ctrl-C was swallowed"
    exec(cell, names)
    exec(check, names)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return True


def forked(work, *args):
    """What `work` returns in a child that has no cached kernels; None if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        if not os.fork():
            try:
                os.environ["TENSORLAB_CACHE_DIR"] = folder
                answer.write_text(json.dumps(work(*args)))
            except BaseException:
                traceback.print_exc(limit=-4)
            finally:
                os._exit(0)
        os.wait()
        return json.loads(answer.read_text()) if answer.exists() else None


def main(name, count):
    before, cell, check = CELLS[name]
    names, chooser = {}, random.Random(0)
    exec(before, names)
    total, delicate = forked(watched, cell, names)
    moments = [chooser.choice(delicate if at % 2 == 0 else range(1, total)) for at in range(count)]
    failed = [each for each in moments if not forked(survives, cell, check, names, each)]
    sys.exit(f"failed at {failed}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
