"""The Rust example gives Python's scores from a saved model."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reference import assert_close, decaying

import seraplot as sp

MANIFEST = Path(__file__).parent.parent / "rust/core/Cargo.toml"
# These settings reuse the build of `cargo test`.
RUN = ["cargo", "run", "-q", "--locked", "--profile", "test", "--all-features", "--example", "scores"]

pytestmark = pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")


def run(path, rows):
    command = [*RUN, "--manifest-path", MANIFEST, path]
    return subprocess.run(command, input=rows.tobytes(), capture_output=True, check=False)


@pytest.mark.parametrize(
    "model", [sp.PCA(3, whiten=True, scale=True), sp.IncrementalPCA(3), sp.TruncatedSVD(3)], ids=repr
)
def test_scores(model, dtype, tmp_path):
    rows = (decaying(300, 7) + 1e5).astype(np.float32)
    model.fit(rows.astype(dtype)).save(tmp_path / "model")
    finished = run(tmp_path / "model", rows)
    assert finished.returncode == 0, finished.stderr
    assert_close(np.frombuffer(finished.stdout, np.float32).reshape(-1, 3), model.transform(rows), 1e-5)


def test_a_damaged_file(tmp_path):
    (tmp_path / "model").write_bytes(b"abc")
    assert b"truncated" in run(tmp_path / "model", np.zeros(7, np.float32)).stderr
