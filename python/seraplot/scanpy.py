"""PCA of an AnnData object, in place of `scanpy.pp.pca`. It needs neither scanpy nor a dense copy."""

import sys
from enum import Enum
from typing import Any

import numpy as np

from . import _gaps, _genes, _input
from ._input.alignment import require_aligned
from ._loaded import is_instance
from ._pca import PCA
from ._truncated_svd import TruncatedSVD
from ._types import Array, Call, Matrix, Seed

__all__ = ["pca"]

N_PCS = 50


class _Default(Enum):
    MASK = '"highly_variable", if adata.var has it'


def pca(
    adata: Any,
    n_comps: int | None = None,
    *,
    layer: str | None = None,
    mask_var: Matrix | str | None = _Default.MASK,
    scale: bool = False,
    max_value: float | None = None,
    key_added: str | None = None,
    zero_center: bool = True,
    svd_solver: str | None = None,
    random_state: Seed = 0,
    dtype: Any = "float32",
    copy: bool = False,
    n_jobs: int | None = None,
) -> Any:
    """Stores the scores in `adata.obsm`, the axes in `adata.varm` and the variances in `adata.uns`.

    Parameters
    ----------
    adata : AnnData
        Cells by genes: dense or sparse; in memory, backed or in Dask. Its matrix is not changed.
    n_comps : int or None
        None is 50 (`scanpy.settings.N_PCS`), or one less than the cells or genes if those are no more.
    layer : str or None
        The layer to use in place of `adata.X`.
    mask_var : boolean array, str or None
        The genes to use, or the column of `adata.var` that marks them. None is all genes. The default is
        "highly_variable" if there is such a column.
    scale : bool
        Divide each gene by its standard deviation, as `scanpy.pp.scale` with the same `zero_center` does.
    max_value : float or None
        Clip the scaled values to this size.
    key_added : str or None
        The key of all three results. None gives "X_pca", "PCs" and "pca".
    zero_center : bool
        False gives a truncated SVD.
    svd_solver, random_state, n_jobs
        As for `PCA`. None is "auto".
    dtype : dtype
        That of the scores.
    copy : bool
        Return a copy of `adata` with the results, and leave `adata` as it is.
    """
    if not is_instance(adata, "anndata", "AnnData"):
        raise TypeError(
            f"adata must be an AnnData object, not {type(adata).__name__}; use sp.PCA for a matrix"
        )
    if not isinstance(scale, bool | np.bool_):
        raise TypeError(f"scale must be True or False, not {scale!r:.60}; for other divisors use sp.PCA")
    if max_value is not None and not (scale and max_value > 0):
        raise ValueError(f"max_value={max_value} must be positive, and needs scale=True")
    if copy and adata.isbacked:
        raise ValueError(
            "a backed AnnData object cannot be copied; pass copy=False, which leaves its file as it is"
        )
    if mask_var is _Default.MASK:
        mask_var = "highly_variable" if "highly_variable" in adata.var else None
    mask = _mask(adata, mask_var)
    if layer is not None and layer not in adata.layers:
        raise KeyError(f"adata has no layer {layer!r}; it has {list(adata.layers)}")
    if (X := adata.X if layer is None else adata.layers[layer]) is None:
        raise ValueError("adata.X is None; name one of adata.layers with layer=")

    call = Call(n_jobs)
    names = list(adata.var_names if mask is None else adata.var_names[mask])
    if mask is not None:
        X = _genes.selected(X, mask, call)
    if scale:
        X = _genes.scaled(X, names, zero_center, max_value, call)
    data = _input.read(X, names)

    if n_comps is None:
        usual = sys.modules["scanpy"].settings.N_PCS if "scanpy" in sys.modules else N_PCS
        n_comps = min(usual, min(data.shape) - 1)
    solver = svd_solver or "auto"
    model = PCA(n_comps, svd_solver=solver) if zero_center else TruncatedSVD(n_comps, algorithm=solver)
    model.set_params(random_state=random_state, n_jobs=n_jobs).set_output(transform="default")
    with _gaps.advising("Fill the gaps, or leave their genes out with mask_var"):
        scores = model.fit_transform(data).astype(dtype, copy=False)

    axes = model.components_.T
    if mask is not None:
        axes = np.zeros((adata.n_vars, model.n_components_))
        axes[mask] = model.components_.T
    params: dict[str, Any] = {
        "zero_center": zero_center,
        "use_highly_variable": isinstance(mask_var, str) and mask_var == "highly_variable",
        "mask_var": mask_var if isinstance(mask_var, str) else mask,
    }
    optional = {"layer": layer, "scale": scale or None, "max_value": max_value}
    params |= {name: value for name, value in optional.items() if value is not None}

    result = adata.copy() if copy else adata
    result.obsm[key_added or "X_pca"] = scores
    result.varm[key_added or "PCs"] = axes
    result.uns[key_added or "pca"] = {
        "params": params,
        "variance": model.explained_variance_,
        "variance_ratio": model.explained_variance_ratio_,
    }
    return result if copy else None


def _mask(adata: Any, mask_var: Matrix | str | None) -> Array | None:
    if mask_var is None:
        return None
    if isinstance(mask_var, str):
        if mask_var not in adata.var:
            raise ValueError(f"mask_var={mask_var!r} is not a column of adata.var")
        mask_var = adata.var[mask_var]
    require_aligned(adata.var, mask_var, ("adata.var", "mask_var"))
    mask = np.array(mask_var)
    if mask.dtype != bool or mask.shape != (adata.n_vars,):
        raise ValueError(
            f"mask_var must hold True or False for each of the {adata.n_vars} genes, "
            f"but has dtype {mask.dtype} and shape {mask.shape}"
        )
    if not mask.any():
        raise ValueError("mask_var selects no gene")
    return mask
