"""GPUs that compute on the host, with PyTorch's allocator and a modelled clock."""

from tensorlab._backends.simulated.gpu import SimulatedGpu, simulated_gpus
from tensorlab._backends.simulated.profiles import Profile
from tensorlab._backends.simulated.specs import parse_spec, visible

__all__ = ["Profile", "SimulatedGpu", "parse_spec", "simulated_gpus", "visible"]
