"""The manual's pages and their examples. `python -m tests.docs.pages PAGE` runs one page's.

A page's blocks run in order and share their names. A `python` block must not raise, and a `pycon`
block must also print what it shows. Blocks with magics run in IPython, and tests run under pytest.
"""

import doctest
import re
import sys
import types
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Example(NamedTuple):
    language: str
    source: str
    lines_above: int


def examples(page):
    text = page.read_text(encoding="utf-8")
    return [
        Example(block[1], block[2], text.count("\n", 0, block.start(2)))
        for block in FENCE.finditer(text)
        if block[1] in ("python", "py", "pycon")
    ]


def run(page):
    main = sys.modules["__main__"] = types.ModuleType("__main__")  # Pickle looks classes up here.
    found, shell = examples(page), None
    if any(re.search(r"^%", example.source, re.MULTILINE) for example in found):
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(user_module=main)
    for language, source, lines_above in found:
        if language == "pycon":
            _run_session(source, vars(main), page, lines_above)
        elif re.search(r"^def test_", source, re.MULTILINE):
            _run_tests(source, lines_above)
        elif shell:
            shell.run_cell(source, store_history=True).raise_error()
        else:
            exec(compile("\n" * lines_above + source, page, "exec"), vars(main))


def _run_session(source, names, page, lines_above):
    session = doctest.DocTestParser().get_doctest(source, names, page.name, str(page), lines_above)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session, clear_globs=False)
    assert result.attempted and not result.failed
    names.update(session.globs)


def _run_tests(source, lines_above):
    import pytest

    file = Path(f"test_line_{lines_above}.py")
    file.write_text(source, encoding="utf-8")
    # By name, since a bare checkout has no entry point.
    options = ["--disable-plugin-autoload", "-p", "tensorlab._pytest_plugin"]
    assert pytest.main([*options, str(file)]) == 0


if __name__ == "__main__":
    run(Path(sys.argv[1]))
