"""What the package sets up on import."""

import os
from contextlib import suppress

from . import _native, _threadpoolctl
from ._pca import PCA
from ._truncated_svd import TruncatedSVD


def start() -> None:
    _load_lapack()
    _warm_up()
    _threadpoolctl.register_when_loaded()


def _warm_up() -> None:
    """Fills the caches of the bindings.

    Each releases the GIL while it is locked for its first use, so a fork at that moment would leave the child
    waiting for ever.
    """
    rows = [[1.0], [2.0]]
    # A bad environment variable is for the caller's first call to report.
    with suppress(ValueError):
        TruncatedSVD(1, n_jobs=1).fit(rows)
        PCA(1, whiten=True, n_jobs=1).fit(rows).inverse_transform(rows)


def _load_lapack() -> None:
    # OpenBLAS starts its workers as it loads, unless told otherwise, and ours never uses them.
    name = "OPENBLAS_NUM_THREADS"
    previous = os.environ.get(name)
    os.environ[name] = "1"
    try:
        _native.load_lapack(os.path.join(os.path.dirname(__file__), "lapack"))
    finally:
        if previous is None:
            del os.environ[name]
        else:
            os.environ[name] = previous
