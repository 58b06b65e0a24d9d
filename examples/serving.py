"""Fit Parquet shards under a cap on memory, save the model, and get its scores from Python, ONNX and Rust.

It needs pyarrow, skl2onnx, onnxruntime and cargo, and Linux for the cap.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
from skl2onnx import to_onnx

import seraplot as sp

CAP = 512 << 20
SHARDS, ROWS, WIDTH, K = 10, 60_000, 256, 16
MANIFEST = Path(__file__).resolve().parent.parent / "rust/core/Cargo.toml"
# Only the release profile has the LTO that Windows and macOS need.
RUST = ["cargo", "run", "-q", "--locked", "--release", "--all-features", "--example", "scores"]
FIT = f"""
import resource, sys
import pyarrow.dataset
import seraplot as sp

resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
sp.PCA({K}, whiten=True, n_jobs=2).fit(pyarrow.dataset.dataset(sys.argv[1])).save(sys.argv[2])
"""
# Thread stacks and the reserves of allocators count towards the cap.
FEW_RESERVES = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "ARROW_IO_THREADS": "2",
    "MALLOC_ARENA_MAX": "2",
    "OMP_NUM_THREADS": "2",
    "OPENBLAS_NUM_THREADS": "1",
}

random = np.random.default_rng(0)


def embeddings(n):
    return random.random((n, WIDTH), np.float32) / np.arange(1, WIDTH + 1, dtype=np.float32) + 3


with tempfile.TemporaryDirectory() as folder:
    for shard in range(SHARDS):
        table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(embeddings(ROWS).ravel(), WIDTH)})
        pq.write_table(table, f"{folder}/{shard}.parquet", 5_000, use_dictionary=False, compression="none")
    size = sum(file.stat().st_size for file in Path(folder).iterdir())
    subprocess.run(
        [sys.executable, "-c", FIT, folder, "pca.safetensors"], env=os.environ | FEW_RESERVES, check=True
    )
print(f"fitted {size >> 20} MiB of shards within {CAP >> 20} MiB")

model, queries = sp.load("pca.safetensors"), embeddings(3_000)
session = onnxruntime.InferenceSession(to_onnx(model, queries[:1]).SerializeToString())
command = [*RUST, "--manifest-path", MANIFEST, "pca.safetensors"]
scores = {
    "Python": model.transform(queries),
    "ONNX": session.run(None, {"X": queries})[0],
    "Rust": np.frombuffer(subprocess.check_output(command, input=queries.tobytes()), np.float32).reshape(
        -1, K
    ),
}
for name in ("ONNX", "Rust"):
    print(f"{name} differs from Python by at most {np.abs(scores[name] - scores['Python']).max():.1e}")
