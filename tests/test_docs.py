"""The manual's code runs, its links resolve, and its reference agrees with the package."""

import doctest
import importlib
import importlib.util
import inspect
import math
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
FENCED = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
ESTIMATORS = [sp.PCA, sp.IncrementalPCA, sp.TruncatedSVD]


def run_page(page):
    """Runs the blocks in order, and returns the namespace that they share."""
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if 'title="torch"' in block[1] and not importlib.util.find_spec("torch"):
            continue
        if "skl2onnx" in block[2]:
            pytest.importorskip("skl2onnx", exc_type=ImportError)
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


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        return target.exists() and (not anchor or anchor in anchors(target))

    return [
        link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link and not resolves(link)
    ]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b_c`, d\n[1](#a-b_c-d) [2](page.md#no) ![3](no.png)\n```sh\n# no\n```\n")
    assert broken_links(page) == ["page.md#no", "no.png"]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def outline(function):
    """Its parameters as text, without annotations. A private default is written as `...`."""

    def default(parameter):
        is_private = type(parameter.default).__module__.startswith("seraplot.")
        return repr(... if is_private else parameter.default)

    parameters = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, default(each)) for each in parameters if each.name != "self"]


def documented(name):
    """The outline of each signature of this name in the reference's tables and text blocks."""
    start = "^|`" if "." in name else "`"
    lists = re.findall(rf"(?:{start}){re.escape(name)}\(([^`]*?)\)(?:`|$)", REFERENCE, re.MULTILINE)
    return [outline(eval(f"lambda {' '.join(text.split())}: None", {"nan": math.nan})) for text in lists]


def public_callables():
    for module in (sp, sp.plot, sp.scanpy):
        prefix = module.__name__.replace("seraplot", "sp")
        yield from ((f"{prefix}.{name}", getattr(module, name)) for name in module.__all__ if name[0] != "_")
    for kind in ESTIMATORS:
        yield from (method for method in inspect.getmembers(kind, inspect.isfunction) if method[0][0] != "_")


def test_the_reference_has_the_real_signatures():
    assert [name for name, value in public_callables() if documented(name)[:1] != [outline(value)]] == []


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_parameters_and_attributes_are_described(kind):
    model = kind().fit([[1, 2, 4], [3, 1, 1], [0, 5, 2], [2, 2, 9]])
    attributes = [name for name in dir(model) if name.endswith("_") and name[0] != "_"]
    first_cells = " ".join(re.findall(r"^\| ([^|]+)", REFERENCE, re.MULTILINE))
    assert [name for name in [*model.get_params(), *attributes] if f"`{name}`" not in first_cells] == []
    assert [name for name in model.get_params() if not re.search(rf"\b{name}\b", kind.__doc__)] == []
