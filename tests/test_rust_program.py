"""The Rust example gives Python's scores from a saved model."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reference import assert_close, decaying

import seraplot as sp

MANIFEST = Path(__file__).parent.parent / "rust/core/Cargo.toml"
# Only the release profile has the LTO that Windows and macOS need. The features are those of the extension.
RUN = ["cargo", "run", "-q", "--locked", "--release", "--all-features", "--example", "scores"]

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


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda whole: whole[:3], b"truncated"),
        (lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), b"checksum"),
    ],
)
def test_a_damaged_file(damage, words, tmp_path):
    sp.PCA().fit(decaying(300, 7)).save(path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    assert words in run(path, np.zeros(7, np.float32)).stderr
