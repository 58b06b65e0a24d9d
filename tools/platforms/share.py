"""A pytest plugin that keeps a share of the tests of every file, the same ones on every run."""

import hashlib
from collections import defaultdict

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--one-in", type=int, default=1, help="run one test in this many, from every file")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    files = defaultdict(list)
    # In their own order, a stride could fall in step with a parameter and always miss one of its values.
    for item in sorted(items, key=lambda item: hashlib.sha256(item.nodeid.encode()).digest()):
        files[item.path].append(item)
    kept = {item for tests in files.values() for item in tests[:: config.getoption("one_in")]}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]
