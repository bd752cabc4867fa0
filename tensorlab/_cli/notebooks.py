"""`tensorlab lab`: JupyterLab on the user's own copy of the notebooks."""

from __future__ import annotations

import argparse
import importlib.util
import sys
from pathlib import Path

from tensorlab._base.files import replacing

_PACKAGE = Path(__file__).resolve().parent.parent
_FIRST = "tour.ipynb"


def main(options: argparse.Namespace) -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        sys.exit(
            "tensorlab: JupyterLab is not installed. In tensorlab's source folder, run:"
            " pip install '.[lab]'"
        )
    folder = Path(options.dir).expanduser().resolve()
    try:
        copy_notebooks(folder)
    except OSError as error:
        sys.exit(f"tensorlab: cannot copy the notebooks: {error}. Choose a folder with --dir.")
    print(f"tensorlab: your notebooks are in {folder}", file=sys.stderr)

    from jupyterlab.labapp import LabApp

    opening = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{_FIRST}"]
    LabApp.launch_instance([*opening, *options.jupyter_options])
    return 0


def copy_notebooks(folder: Path) -> None:
    """Copy in the files that the folder lacks."""
    in_wheel = _PACKAGE / "_notebooks"
    shipped = in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "notebooks"
    if not (shipped / _FIRST).is_file():
        raise FileNotFoundError(f"this installation has no {shipped / _FIRST}")
    for original in sorted(shipped.rglob("*")):
        relative = original.relative_to(shipped)
        copy = folder / relative
        is_litter = any(part.startswith((".", "__")) for part in relative.parts)
        if original.is_file() and not is_litter and not (copy.exists() or copy.is_symlink()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as file:
                file.write(original.read_bytes())
