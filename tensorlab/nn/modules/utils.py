"""The helpers that users' own layers import, to take a size as one number or several."""

from functools import partial

from tensorlab.nn.modules._parts import repeated

__all__: list[str] = []

_single, _pair, _triple, _quadruple = (partial(repeated, count=count) for count in (1, 2, 3, 4))
