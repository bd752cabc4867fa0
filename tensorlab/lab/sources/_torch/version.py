"""This engine leans on PyTorch's private parts, so it runs only on releases that were tried."""

import os

TRIED = ("2.13",)
OVERRIDE = "TENSORLAB_ANY_TORCH"


def check_pytorch() -> None:
    try:
        import torch
    except ImportError as error:
        raise ImportError(
            f"the torch engine needs PyTorch: pip install 'torch=={TRIED[-1]}.*'"
        ) from error
    if torch.Tensor.__module__.partition(".")[0] != "torch" or torch.__name__ != "torch":
        raise ImportError(
            "`import torch` gives tensorlab in this process; for real PyTorch, use"
            " `tensorlab run --engine torch`"
        )
    release = ".".join(torch.__version__.split(".")[:2])
    if release not in TRIED and os.environ.get(OVERRIDE) != "1":
        raise ImportError(
            f"the torch engine has been tried with PyTorch {' and '.join(TRIED)}, and this is"
            f" {torch.__version__}. Install 'torch=={TRIED[-1]}.*', or set {OVERRIDE}=1 to try it"
            " anyway."
        )
