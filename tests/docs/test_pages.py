import importlib.util
import json
import os
import re
import subprocess
import sys

import pytest

from tests.docs.pages import CHECKOUT, FENCE, PAGES, examples
from tests.support.needs import need

NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))
OPTIONAL = {"IPython": r"^%", "anywidget": r"^import ipywidgets", "torch": r"^import torch$"}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_examples(page, folder):
    """As a reader would: in a new process and an empty folder, with nothing simulated for it."""
    for package, sign in OPTIONAL.items():
        if any(re.search(sign, example.source, re.MULTILINE) for example in examples(page)):
            need(importlib.util.find_spec(package), f"{package} is not installed")
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT), "IPYTHONDIR": str(folder)}
    environment.pop("TENSORLAB_SIMULATE", None)
    command = [sys.executable, "-m", "tests.docs.pages", page]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@each([page for page in PAGES if examples(page)])
def test_the_examples_run(page, tmp_path):
    result = run_examples(page, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("block", ["python\n1 / 0", "pycon\n>>> 1 + 1\n3"])
def test_a_wrong_example_fails_with_its_line(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n\n```{block}\n```\n")
    result = run_examples(page, tmp_path)
    assert result.returncode and 'page.md", line 4' in result.stdout + result.stderr


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n".join("".join(cell["source"]) for cell in cells)
    return FENCE.sub("", text)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each(PAGES + NOTEBOOKS)
def test_the_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for link in links:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@each(PAGES)
def test_the_paths_of_the_checkout_exist(page):
    paths = re.findall(r"`((?:tensorlab|tests|docs|notebooks)/[\w/.-]*)`", prose(page))
    assert [path for path in paths if not (CHECKOUT / path).exists()] == []
