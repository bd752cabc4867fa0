"""The built views, which installing tensorlab puts in `_static`."""

from functools import cache
from pathlib import Path

BUNDLE = Path(__file__).parent.parent / "_static" / "views.js"


@cache
def bundle() -> str:
    """The JavaScript module that draws snapshots."""
    try:
        return BUNDLE.read_text(encoding="utf-8")
    except FileNotFoundError:
        raise RuntimeError(
            "tensorlab's views have not been built; installing it builds them:"
            " run `pip install -e '.[lab]'` in its checkout"
        ) from None
