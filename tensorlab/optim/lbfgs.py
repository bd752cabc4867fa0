"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlab._core.grad_mode import enable_grad, no_grad
from tensorlab._ops.pointwise import view_as_real
from tensorlab._ops.shape import cat
from tensorlab._tensor import Tensor
from tensorlab.optim._fused import check_at_least_zero
from tensorlab.optim._line_search import Probe, strong_wolfe
from tensorlab.optim.optimizer import Optimizer, Params

__all__ = ["LBFGS"]


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step` calls its closure many times."""

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        check_at_least_zero(lr=lr)
        if line_search_fn not in (None, "strong_wolfe"):
            raise RuntimeError(f"only 'strong_wolfe' is supported, not {line_search_fn!r}")
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS doesn't support per-parameter options: give it one group")

    @property
    def _state(self) -> dict[str, Any]:
        return self.state[self.param_groups[0]["params"][0]]

    def _flat_grad(self) -> Tensor:
        grads = (p.new_zeros(p.shape) if p.grad is None else p.grad for p in self._parameters())
        return cat([_real(grad).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, distance: float) -> None:
        parts = [_real(parameter) for parameter in self._parameters()]
        for part, change in zip(parts, direction.split([p.numel() for p in parts]), strict=True):
            part.add_(change.view_as(part), alpha=distance)

    def _evaluate(self, closure: Callable[[], Any]) -> tuple[Any, Tensor]:
        with enable_grad():
            loss = closure()
        self._state["func_evals"] += 1
        return loss, self._flat_grad()

    def _direction(self, grad: Tensor) -> Tensor:
        """Learn from the last move, then apply the estimated inverse Hessian to `-grad`."""
        state = self._state
        if state["n_iter"] == 1:
            state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
            return -grad
        history = state["old_dirs"], state["old_stps"], state["ro"]
        turned, moved = grad - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = turned.dot(moved)
        if curvature > 1e-10:
            for kept, newest in zip(history, (turned, moved, 1 / curvature), strict=True):
                kept.append(newest)
                del kept[: -self.param_groups[0]["history_size"]]
            state["H_diag"] = curvature / turned.dot(turned)
        pairs, direction, weights = list(zip(*history, strict=True)), -grad, []
        for turned, moved, scale in reversed(pairs):
            weights.append(moved.dot(direction) * scale)
            direction.addcmul_(turned, weights[-1], value=-1)
        direction *= state["H_diag"]
        for turned, moved, scale in pairs:
            direction.addcmul_(moved, weights.pop() - turned.dot(direction) * scale)
        return direction

    def _search(
        self, closure: Callable[[], Any], direction: Tensor, start: Probe, guess: float, tries: int
    ) -> Probe:
        origin = [parameter.clone() for parameter in self._parameters()]

        def probe(distance: float) -> Probe:
            self._move(direction, distance)
            try:
                loss, grad = self._evaluate(closure)
            finally:
                for parameter, value in zip(self._parameters(), origin, strict=True):
                    parameter.copy_(value)
            return Probe(distance, float(loss), float(grad.dot(direction)), grad)

        return strong_wolfe(probe, start, guess, float(direction.abs().max()), tries)

    @no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:
        """Iterate up to `max_iter` times, and return the loss from before the first."""
        group, state = self.param_groups[0], self._state
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]
        state.setdefault("n_iter", 0)
        first_loss, grad = self._evaluate(closure)
        loss, tolerance = float(first_loss), group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if grad.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            direction, distance = self._direction(grad), float(group["lr"])
            if state["n_iter"] == 1:
                distance *= min(1, 1 / float(grad.abs().sum()))
            state.update(d=direction, t=distance, prev_flat_grad=grad, prev_loss=loss)
            start = Probe(0, loss, float(grad.dot(direction)), grad)
            if start.slope > -tolerance:
                break
            if group["line_search_fn"] is not None:
                tries = last_evaluation - state["func_evals"]
                distance, loss, _, grad = self._search(closure, direction, start, distance, tries)
                state["t"] = distance
            self._move(direction, distance)
            if group["line_search_fn"] is None and iteration < group["max_iter"]:
                loss, grad = self._evaluate(closure)
                loss = float(loss)
            if (
                state["func_evals"] >= last_evaluation
                or direction.abs().max() * distance <= tolerance
                or abs(loss - start.loss) < tolerance
            ):
                break
        return first_loss


def _real(tensor: Tensor) -> Tensor:
    return view_as_real(tensor) if tensor.is_complex() else tensor
