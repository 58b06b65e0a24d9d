"""PCA with gaps from its definition, in NumPy: each step is the PCA of the expected covariance."""

from types import SimpleNamespace

import numpy as np


def completed(rows, mean, covariance):
    """The rows with their gaps at the conditional means, and the conditional covariance of each."""
    gaps = np.isnan(rows)
    # With the identity at the gaps, one stack of systems serves all patterns.
    seen = ~gaps[:, :, None] & ~gaps[:, None, :]
    inverse = np.linalg.inv(np.where(seen, covariance, np.eye(len(mean)))) * seen
    slopes = covariance @ inverse
    filled = mean + np.einsum("iab,ib->ia", slopes, np.where(gaps, 0, rows - mean))
    doubts = (covariance - slopes @ covariance) * (gaps[:, :, None] & gaps[:, None, :])
    return np.where(gaps, filled, rows), doubts


def fit(X, k, scale=False, unrestricted=False):
    """The maximum-likelihood fit with k factors, or the first k components of that with any covariance."""
    X = X[~np.isnan(X).all(axis=1)].astype(float)
    n, p = X.shape
    deviations = np.nanstd(X, axis=0, ddof=1)
    divisors = deviations if scale else np.ones(p)
    A = X / divisors
    mean, model = np.nanmean(A, axis=0), np.diag(np.nanvar(A, axis=0))
    for _ in range(20_000):
        filled, doubts = completed(A, mean, model)
        mean, before = filled.mean(axis=0), model
        expected = np.cov(filled.T, bias=True) + doubts.mean(axis=0)
        vectors, values, _ = np.linalg.svd(expected)
        flat = np.where(np.arange(p) < k, values, values[k:].mean())
        model = expected if unrestricted else vectors * flat @ vectors.T
        if np.abs((model - before) / np.sqrt(np.outer(model.diagonal(), model.diagonal()))).max() < 1e-11:
            break
    else:
        raise RuntimeError("the reference did not converge")
    axes = vectors.T[:k]
    return SimpleNamespace(
        components_=axes * np.sign(axes[range(k), np.abs(axes).argmax(axis=1)])[:, None],
        explained_variance_=values[:k] * n / (n - 1),
        explained_variance_ratio_=values[:k] / values.sum(),
        singular_values_=np.sqrt(values[:k] * n),
        noise_variance_=values[k:].mean() * n / (n - 1),
        feature_std_=np.sqrt(expected.diagonal() * n / (n - 1)),
        mean_=mean * divisors,
        scale_=divisors,
        n_samples_=n,
    )


def covariance(model):
    V, noise = model.components_.astype(float), model.noise_variance_
    scaled = V.T * (model.explained_variance_ - noise) @ V + noise * np.eye(V.shape[1])
    return scaled * np.outer(model.scale_, model.scale_)


def impute(model, X):
    return completed(X.astype(float), model.mean_.astype(float), covariance(model))[0]


def log_density(model, X):
    """That of each row's observed cells."""
    whole, densities = covariance(model), []
    for row in X.astype(float) - model.mean_:
        seen = ~np.isnan(row)
        block = whole[np.ix_(seen, seen)]
        distance = row[seen] @ np.linalg.solve(block, row[seen])
        densities.append(-(np.linalg.slogdet(2 * np.pi * block)[1] + distance) / 2)
    return np.array(densities)
