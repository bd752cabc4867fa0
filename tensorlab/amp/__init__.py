"""Mixed precision: running some ops in a half type, and scaling the loss to suit."""

from tensorlab._base import interrupts as _interrupts
from tensorlab.amp.autocast_mode import autocast, custom_bwd, custom_fwd, is_autocast_available
from tensorlab.amp.grad_scaler import GradScaler

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

_interrupts.rebind_submodules(__name__)
