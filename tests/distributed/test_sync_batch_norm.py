import runpy

import torch

from tests.distributed.launching import PROGRAMS, launch


def test_two_ranks_get_what_one_batch_norm_of_the_whole_batch_gives(tmp_path):
    done = launch(2, "sync_batch_norm.py", tmp_path)
    assert done.returncode == 0, done.stderr
    run = runpy.run_path(PROGRAMS / "sync_batch_norm.py")["run"]  # On real PyTorch.
    result, grad, *statistics = run(slice(None), lambda model: model)
    for rank, share in enumerate([slice(0, 2), slice(2, 5)]):
        got = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(got, (result[share], grad[share], *statistics))
