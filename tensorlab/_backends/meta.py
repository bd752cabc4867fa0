"""The device whose tensors have shapes and no data."""

from typing import Any, NoReturn

from tensorlab._backends.interface import Backend
from tensorlab._base.devices import device


class Meta(Backend):
    data_limit = -1

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("meta tensors have no data; make the tensor on a real device")

    empty = view = call = _refuse


META = Meta(device("meta"))
