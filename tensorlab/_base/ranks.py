"""Which rank of a job this process is, whichever launcher started it."""

import os

# Rank, job size and rank on this machine, as MPICH, Open MPI and Slurm each name them.
_LAUNCHERS = (
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)


def adopt_rank() -> int | None:
    """Set the variables that `torchrun` would from the launcher's own, and return the rank."""
    environment = os.environ
    for rank, size, local in _LAUNCHERS:
        if rank in environment and size in environment:
            environment["RANK"], environment["WORLD_SIZE"] = environment[rank], environment[size]
            on_machine = environment.get(local) or environment.get("SLURM_LOCALID", "0")
            environment["LOCAL_RANK"] = on_machine
            return int(environment[rank])
    return None
