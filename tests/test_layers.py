"""The crate's layers point one way."""

import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "rust" / "core" / "src"
# Each may use those before it. The GPU prepares sparse matrices with the host's code.
LAYERS = ["base", "kernel", "data", "linalg", "pass", "cpu", "cuda", "solver", "model"]


@pytest.mark.skipif(not SOURCE.exists(), reason="it reads the crate's source")
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_below(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1]) - ({"cpu", "cuda"} if layer == "solver" else set())
    files = [path for path in (SOURCE / layer).rglob("*.rs") if path.name != "tests.rs"]
    assert files
    for path in files:
        code = re.sub(r"//.*", "", path.read_text(encoding="utf-8").split("#[cfg(test)]\nmod tests {")[0])
        assert set(re.findall(r"(?<!\$)\bcrate::(\w+|\{)", code)) <= allowed, path
