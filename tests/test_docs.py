"""The code in the README, the docs and the docstrings runs."""

import doctest
import importlib
import importlib.util
import pkgutil
import re
import textwrap
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

import seraplot as sp

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *```python\b([^\n]*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def run_page(page):
    """Runs the blocks in order, and returns the namespace that they share."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if 'title="torch"' in block[1] and not importlib.util.find_spec("torch"):
            continue
        if 'title="gpu"' not in block[1] or sp.cuda_available():
            # The blank lines give a traceback the page's own line numbers.
            source = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
            exec(compile(source, page, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text = page.read_text(encoding="utf-8")
    assert len(BLOCK.findall(text)) == len(re.findall(r"(?i)``` *py", text))
    run_page(page)
    pyplot.close("all")


def test_the_pages_are_found():
    assert sum(bool(BLOCK.search(page.read_text(encoding="utf-8"))) for page in PAGES) >= 6


def test_blocks_share_a_namespace_and_wait_for_a_gpu(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```python\nran = [1]\n```\n```sh\nno\n```\n```python title="gpu"\nran += [2]\n```\n'
        "- item\n  ```python\n  ran += [3]\n  ```\n"
    )
    assert run_page(page)["ran"] == ([1, 2, 3] if sp.cuda_available() else [1, 3])


def test_docstrings():
    names = [module.name for module in pkgutil.iter_modules(sp.__path__, "seraplot.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
