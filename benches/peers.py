"""seraplot and its peers behind one interface: `fit`, `fit_transform` and `components_`.

Each library is imported only inside the process that times it.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse

MODULES = {
    "seraplot": "seraplot",
    "numpy": "numpy",
    "scikit-learn": "sklearn",
    "scipy": "scipy",
    "torch": "torch",
    "intelex": "sklearnex",
    "statgpu": "statgpu",
    "faiss": "faiss",
    "scranpy": "scranpy",
}


@dataclass(frozen=True)
class Problem:
    n: int
    p: int
    k: int
    sparse: bool
    centred: bool
    by_share: bool  # whether k is only known from the spectrum

    @property
    def is_partial(self):
        """Few enough components, of a large enough matrix, that an iteration may beat a Gram matrix."""
        return min(self.n, self.p) >= 200 and 4 * self.k <= min(self.n, self.p)

    @property
    def has_small_covariance(self):
        return self.centred and self.p <= min(2 * self.n, 5_000)


@dataclass(frozen=True)
class Contender:
    library: str
    variant: str
    build: Callable  # (k, centred) -> estimator
    suits: Callable = lambda problem: True
    overwrites_input: bool = False
    takes_share: bool = False

    @property
    def name(self):
        return f"{self.library} {self.variant}".strip()

    @property
    def installed(self):
        return find_spec(MODULES[self.library]) is not None

    def enters(self, problem):
        return self.suits(problem) and (self.takes_share or not problem.by_share)

    def estimator(self, k, workload):
        model = self.build(k, workload.centred)
        if not workload.scale:
            return model
        return model.set_params(scale=True) if self.library == "seraplot" else Standardized(model)


def seraplot(k, centred, solver="auto"):
    import seraplot as sp

    return sp.PCA(k, svd_solver=solver) if centred else sp.TruncatedSVD(k, algorithm=solver)


def scikit_learn(k, centred, solver=None):
    from sklearn.decomposition import PCA, TruncatedSVD

    if centred:
        return PCA(k, svd_solver=solver or "auto", random_state=0)
    return TruncatedSVD(k, algorithm=solver or "randomized", random_state=0)


def intelex(k, centred):
    from sklearnex.decomposition import PCA

    return PCA(k, copy=False, random_state=0)


def statgpu(k, centred, solver="auto"):
    from statgpu import PCA

    return PCA(k, svd_solver=solver, device="cpu", random_state=0)


def floating(X):
    X = np.asarray(X)
    return X if X.dtype.kind == "f" else X.astype(np.float32)


@dataclass
class Recipe:
    """An estimator made of a library's plain functions."""

    k: int
    centred: bool

    def fit(self, X):
        self.fit_transform(X)
        return self


@dataclass
class Standardized:
    """An estimator after the quickest scaling that NumPy has. Each peer centres for itself."""

    model: object

    @staticmethod
    def scaled(X):
        variance = np.einsum("ij,ij->j", X, X) / len(X) - X.mean(axis=0) ** 2
        return X * variance**-0.5

    @property
    def components_(self):
        return self.model.components_

    def fit(self, X):
        return self.model.fit(self.scaled(X))

    def fit_transform(self, X):
        return self.model.fit_transform(self.scaled(X))


class ByHand(Recipe):
    """What users write in NumPy: the Gram matrix of the short side, `eigh` and one product."""

    def leading(self, gram):
        values, vectors = np.linalg.eigh(gram)
        values, vectors = values[::-1], vectors[:, ::-1]
        k = self.k if self.k >= 1 else np.searchsorted(np.cumsum(values), self.k * values.sum()) + 1
        return values[:k], np.ascontiguousarray(vectors[:, :k])

    def fit(self, X):
        X = floating(X)
        self.mean = X.mean(axis=0) if self.centred else np.zeros_like(X[0])
        if len(X) >= X.shape[1]:
            self.components_ = self.leading(X.T @ X - len(X) * np.outer(self.mean, self.mean))[1].T
        else:
            A = X - self.mean
            values, U = self.leading(A @ A.T)
            s = np.sqrt(np.abs(values))
            self.components_ = (U / s).T @ A
            self.scores = U * s
        return self

    def fit_transform(self, X):
        X = floating(X)
        self.fit(X)
        if len(X) < X.shape[1]:
            return self.scores
        scores = X @ self.components_.T
        scores -= self.mean @ self.components_.T
        return scores


class TorchLowRank(Recipe):
    def fit_transform(self, X):
        import torch

        torch.manual_seed(0)
        factor = torch.pca_lowrank if self.centred else torch.svd_lowrank
        U, s, V = factor(torch.from_numpy(floating(X)), q=min(self.k + 10, *X.shape), niter=4)
        self.components_ = V[:, : self.k].T.numpy()
        return (U[:, : self.k] * s[: self.k]).numpy()


class Propack(Recipe):
    def fit_transform(self, X):
        from scipy.sparse.linalg import svds

        A = X if scipy.sparse.issparse(X) else floating(X)
        if self.centred:
            A = A - A.mean(axis=0)
        # The default of 10 k Lanczos steps is too few for a small k, and running out is an error.
        steps = min(max(10 * self.k, 300), *A.shape)
        U, s, Vt = svds(A, self.k, solver="propack", maxiter=steps, random_state=0)
        order = np.argsort(-s)
        self.components_ = Vt[order]
        return U[:, order] * s[order]


class Faiss(Recipe):
    def fit(self, X):
        import faiss

        self.model = faiss.PCAMatrix(X.shape[1], self.k)
        self.model.max_points_per_d = X.shape[0]  # or it would train on a sample of the rows
        self.model.train(np.ascontiguousarray(X, np.float32))
        self.components_ = faiss.vector_to_array(self.model.A).reshape(self.k, -1)
        return self

    def fit_transform(self, X):
        X = np.ascontiguousarray(X, np.float32)
        return self.fit(X).model.apply(X)


class Scran(Recipe):
    """libscran's IRLBA. It takes genes by cells: a view, and as quick from CSR as from CSC."""

    def fit_transform(self, X):
        import scranpy

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        result = scranpy.run_pca(X.T, number=self.k, num_threads=cores)
        self.components_ = result["rotation"].T
        return result["components"].T


def sparse_centred(problem):
    return problem.sparse and problem.centred and problem.is_partial


def dense(problem):
    return not problem.sparse


def dense_partial(problem):
    return dense(problem) and problem.is_partial


def dense_covariance(problem):
    return dense(problem) and problem.has_small_covariance


def dense_short_side(problem):
    return dense(problem) and min(problem.n, problem.p) <= 3_000


def lanczos(problem):
    # For sparse PCA the default of scikit-learn is ARPACK; PROPACK and covariance_eigh are far slower.
    return problem.is_partial and not (problem.sparse and problem.centred)


SERAPLOT = Contender("seraplot", "", seraplot, takes_share=True)
OUR_SOLVERS = [
    Contender(
        "seraplot",
        "covariance",
        partial(seraplot, solver="covariance"),
        lambda problem: min(problem.n, problem.p) <= 5_000,
        takes_share=True,
    ),
    Contender(
        "seraplot",
        "krylov",
        partial(seraplot, solver="krylov"),
        lambda problem: 4 * problem.k <= min(problem.n, problem.p),
        takes_share=True,
    ),
]

# Likely winners come first, because the best time so far sets the time-out of the rest.
PEERS = [
    Contender("numpy", "recipe", ByHand, dense_short_side, takes_share=True),
    Contender("torch", "pca_lowrank", TorchLowRank, dense_partial),
    Contender("scranpy", "", Scran, sparse_centred),
    Contender("scikit-learn", "", scikit_learn, takes_share=True),
    Contender(
        "scikit-learn",
        "covariance_eigh",
        partial(scikit_learn, solver="covariance_eigh"),
        dense_covariance,
        takes_share=True,
    ),
    Contender("scipy", "propack", Propack, lanczos),
    Contender("scikit-learn", "arpack", partial(scikit_learn, solver="arpack"), lanczos),
    Contender("intelex", "", intelex, dense, overwrites_input=True, takes_share=True),
    Contender("statgpu", "", statgpu, dense_covariance),
    Contender("statgpu", "randomized", partial(statgpu, solver="randomized"), dense_partial),
    Contender("faiss", "", Faiss, dense),
]

CONTENDERS = {contender.name: contender for contender in [SERAPLOT, *OUR_SOLVERS, *PEERS]}
