"""What is public is promised for good, so no name may come or go unnoticed.

After adding one on purpose, rewrite the list with: python -m tests.test_public_names
"""

import importlib
import pkgutil
from pathlib import Path

import tensorlab

LISTING = Path(__file__).with_name("public_names.txt")
CLASSES = ("Tensor", "nn.Module", "optim.Optimizer", "lab.Run")


def is_public(dotted):
    return all(part[0].isalpha() for part in dotted.split("."))  # pytest adds names with "@".


def public_modules(package):
    for found in pkgutil.iter_modules(getattr(package, "__path__", ()), f"{package.__name__}."):
        if is_public(found.name):
            module = importlib.import_module(found.name)
            yield module
            yield from public_modules(module)


def public_names():
    """By the module or class that has them. A module with no `__all__` fails here."""
    names = {module.__name__: module.__all__ for module in public_modules(tensorlab)}
    names["tensorlab"] = dir(tensorlab)
    for dotted in CLASSES:
        home, _, name = f"tensorlab.{dotted}".rpartition(".")
        names[f"{home}.{name}"] = dir(getattr(importlib.import_module(home), name))
    return {owner: sorted(filter(is_public, set(each))) for owner, each in sorted(names.items())}


def test_the_public_names_are_the_listed_ones():
    blocks = (block.split() for block in LISTING.read_text().split("\n\n"))
    listed = {f"{owner}{name}" for owner, *names in blocks for name in names}
    found = {f"{owner}:{name}" for owner, names in public_names().items() for name in names}
    assert sorted(listed - found) == [], "these were promised"
    assert sorted(found - listed) == [], "make these private, or add them to the list"


def test_every_public_name_resolves():
    for module in (tensorlab, *public_modules(tensorlab)):
        names = getattr(module, "__all__", dir(module))
        assert [name for name in names if not hasattr(module, name)] == []


if __name__ == "__main__":
    import textwrap

    LISTING.write_text(
        "\n".join(
            f"{owner}:\n{textwrap.fill(' '.join(names), 100)}\n"
            for owner, names in public_names().items()
            if names
        )
    )
