"""PCA and truncated SVD that are right by default and fast."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import _runtime
from ._batch import batch_pca
from ._from_sklearn import from_sklearn
from ._functions import ridge, svd, svd_flip
from ._incremental import IncrementalPCA
from ._native import __version__, cuda_available
from ._pca import PCA
from ._storage import load
from ._truncated_svd import TruncatedSVD

__all__ = [
    "PCA",
    "IncrementalPCA",
    "TruncatedSVD",
    "__version__",
    "batch_pca",
    "cuda_available",
    "from_sklearn",
    "load",
    "ridge",
    "svd",
    "svd_flip",
]

if TYPE_CHECKING:
    from . import plot as plot
    from . import scanpy as scanpy
else:

    def __getattr__(name):
        # matplotlib is optional, and slow to import.
        if name in ("plot", "scanpy"):
            return import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_runtime.start()
