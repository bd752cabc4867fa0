"""What is worked out once about each of PyTorch's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import is_not
from typing import Any

import torch

from tensorlab.lab.sources._common.inspector import tensors_of_type
from tensorlab.lab.sources._torch import compat, profiler

__tracebackhide__ = True  # Users' errors pass through here; pytest leaves these frames out.

# Like views, these read no element.
_ABOUT_LAYOUT = frozenset(
    {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "is_same_size", "is_set_to", "set_"}
    | {"is_pinned", "record_stream", "_has_same_storage_numel"}
)
_RESIZES = frozenset({"resize_", "resize_as_", "_resize_output_"})
_USERS_NAMES = {
    "_to_copy": "to",
    "_local_scalar_dense": "item",
    "lift_fresh": "tensor",
    "_unique2": "unique",
}
# The shape of the result, or the Python value that is returned, depends on the elements.
_NEEDS_VALUES = frozenset(
    {"nonzero", "masked_select", "_unique", "_unique2", "unique_dim", "unique_consecutive"}
    | {"unique_dim_consecutive", "bincount", "equal", "allclose", "_linalg_check_errors"}
)
_UPDATES_RUNNING_STATISTICS = frozenset(
    {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm_update_stats"}
    | {"batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"}
)
_CONVERGES = frozenset({"_linalg_svd", "_linalg_eigh", "linalg_eig", "linalg_pinv"})
_DEFAULT_KERNELS = ("CompositeExplicitAutogradNonFunctional", "CompositeExplicitAutograd")
_NUMBER_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}
PRODUCTS = {"mm": 0, "bmm": 0, "addmm": 1, "baddbmm": 1}  # Where the two factors start.
_MULTIPLIES = frozenset(
    {*PRODUCTS, "mv", "dot", "vdot", "addmv", "addbmm", "_addmm_activation", "_int_mm"}
    | {"_scaled_mm", "convolution", "convolution_backward", "mkldnn_rnn_layer", "_cudnn_rnn"}
    | {"mkldnn_rnn_layer_backward", "_cudnn_rnn_backward", "_native_multi_head_attention"}
    | {"_transformer_encoder_layer_fwd"}
)
INDEXING = frozenset(
    {"index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index", "_unsafe_index_put"}
)


class Operator:
    def __init__(self, func: Any) -> None:
        schema = compat.schema_of(func)
        self.func = func
        self.call: Callable[..., Any] = compat.entry_point_of(func)
        if func.namespace != "aten":  # Its kernels for higher keys might run a second time.
            self.call = self.call_kernel
        self.base: str = schema.name.partition("::")[2]
        self.name = _USERS_NAMES.get(self.base, self.base.lstrip("_").removeprefix("native_"))
        self.is_collective = func.namespace == "c10d"
        self.is_foreach = self.base.startswith("_foreach_")
        self.write_name = self.name.removeprefix("foreach_")
        self.written = [
            (position, argument.name)
            for position, argument in enumerate(schema.arguments)
            if argument.alias_info is not None and argument.alias_info.is_write
        ]
        returned = schema.returns
        self.returns_nothing = not returned
        writes_it = len(self.written) == len(returned) == 1 and returned[0].alias_info is not None
        self.gives_its_one_result = writes_it or not self.written
        self.gives_tensors = bool(self.written) or any("Tensor" in str(r.type) for r in returned)
        self.is_loss = self.name.endswith("loss")
        self.resizes = self.base in _RESIZES or any(each.is_out for each in schema.arguments)
        moves_no_data = func.is_view or torch.Tag.inplace_view in func.tags
        self.is_view = (moves_no_data and not self.resizes) or self.base in _ABOUT_LAYOUT
        self.is_empty = "empty" in self.base or self.base in _RESIZES
        self.is_random = torch.Tag.nondeterministic_seeded in func.tags
        self.is_pointwise = torch.Tag.pointwise in func.tags
        is_attention = self.base.startswith("_scaled_dot_product")
        self.multiplies = is_attention or self.base.removesuffix("_") in _MULTIPLIES
        self.needs_values = self.base in _NEEDS_VALUES
        self.checks_convergence = self.base in _CONVERGES
        self.arguments = [argument.name for argument in schema.arguments]
        self.written_undeclared: list[str] = []
        if self.base in _UPDATES_RUNNING_STATISTICS:
            self.written_undeclared = ["running_mean", "running_var"]

    def call_kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        """Go straight to the backend's kernel, without entering the dispatcher."""
        backend = compat.backend_key_of(tensors_in((*args, *kwargs.values())))
        for key in ("BackendSelect", backend, *_DEFAULT_KERNELS):
            if key and compat.has_kernel(self.func.name(), key):
                return compat.call_kernel(self.func, key, *args, **kwargs)
        return self.func(*args, **kwargs)

    def with_tensors_for_numbers(self, args: Sequence[Any]) -> list[Any] | None:
        """None if the op takes these arguments as they are.

        C++ wraps the 3 of `x * 3` in a tensor, and Python is given the bare number. Only arithmetic
        ops take it back, but a sparse kernel passes it to others too.
        """
        if compat.takes_numbers_as_tensors(self.base):
            return None
        wrapped = list(args)
        for at, argument in enumerate(compat.schema_of(self.func).arguments[: len(args)]):
            if str(argument.type) == "Tensor" and type(args[at]) in _NUMBER_DTYPES:
                dtype = _NUMBER_DTYPES[type(args[at])]
                wrapped[at] = torch.scalar_tensor(args[at], dtype=dtype, device="cpu")
        return wrapped if any(map(is_not, wrapped, args)) else None

    def argument(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """None if it was left out, or if the operator has no such argument."""
        if name in self.arguments and (position := self.arguments.index(name)) < len(args):
            return args[position]
        return kwargs.get(name)

    def undeclared_targets(self, args: Sequence[Any]) -> list[torch.Tensor]:
        """The tensors that a call writes to, though the operator's schema does not say so."""
        if not self.written_undeclared or self.argument("training", args, {}) is False:
            return []
        return tensors_in([self.argument(name, args, {}) for name in self.written_undeclared])

    def targets(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        """The tensors that a call writes to."""
        return tensors_in(
            [args[at] if at < len(args) else kwargs.get(name) for at, name in self.written]
        )


class ProfiledOperator(Operator):
    """Takes the place of an `Operator` while `torch.profiler` runs.

    The op is in the profile already, and entering the dispatcher again would count it twice.
    """

    def __init__(self, func: Any) -> None:
        super().__init__(func)
        self.call = partial(profiler.call_with_recording, True, self.call_kernel)


class _Operators(dict[str, Operator]):
    """By qualified name, such as "aten::add.Tensor"."""

    def __init__(self, kind: type[Operator]) -> None:
        self._kind = kind

    def __missing__(self, name: str) -> Operator:
        return self.setdefault(name, self._kind(compat.operator_named(name)))


operators, profiled_operators = _Operators(Operator), _Operators(ProfiledOperator)
tensors_in = partial(tensors_of_type, torch.Tensor)
