"""`missing="fit"` against statsmodels and pyppca. Errors are against the PCA of the complete data."""

import warnings

import numpy as np
from measure import best_time
from report import against, milliseconds, print_header, print_row, scientific

import seraplot as sp

K = 10
BUDGET = 2.0


def ours(X):
    return sp.PCA(K, missing="fit").fit(X).explained_variance_


def statsmodels(X):
    """Its fastest settings."""
    from statsmodels.multivariate.pca import PCA

    return PCA(X, K, standardize=False, method="eig", missing="fill-em").eigenvals / (len(X) - 1)


def pyppca(X):
    from pyppca import ppca

    np.random.seed(0)  # noqa: NPY002
    return ppca(X, K, False)[3].var(axis=0, ddof=1)


# Rows, columns, the share of gaps, the peer and the target.
CASES = [(20_000, 200, 0.1, statsmodels, 20), (2_000, 20_000, 0.02, pyppca, 4)]


def planted(n, p, rng):
    """K factors of falling strength over unit noise."""
    loadings = rng.standard_normal((K, p)) * np.geomspace(1, 0.3, K)[:, None]
    return rng.standard_normal((n, K)) @ loadings + rng.standard_normal((n, p))


def race(fit, X, truth):
    """The seconds, and the worst relative error of a variance."""
    found = []
    seconds = best_time(lambda: found.append(fit(X)), BUDGET)
    return seconds, np.abs(found[-1] / truth - 1).max()


def main():
    warnings.simplefilter("ignore")
    print_header("Input", "Gaps", "seraplot, ms", "Error", "Peer", "ms", "Error", "Speed-up", "Target")
    for n, p, share, peer, target in CASES:
        rng = np.random.default_rng(0)
        X = planted(n, p, rng)
        truth = sp.PCA(K).fit(X).explained_variance_
        X[rng.random(X.shape) < share] = np.nan
        seconds, error = race(ours, X, truth)
        row = [f"{n:,} x {p:,}", f"{share:.0%}", milliseconds(seconds), scientific(error), peer.__name__]
        try:
            theirs, their_error = race(peer, X, truth)
        except ImportError:
            print_row(*row, "not installed", "", "", "")
            continue
        ratio = theirs / seconds
        print_row(
            *row, milliseconds(theirs), scientific(their_error), f"{ratio:.1f}x", against(ratio, target)
        )


if __name__ == "__main__":
    main()
