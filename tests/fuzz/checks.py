"""The promise of docs/accuracy.md, and `report_.error`, against the true error of one case."""

import numpy as np
from reference import PROMISE, STABLE_EPS_MULTIPLE, assert_orthonormal

import seraplot as sp

from .exact import EPS64, Exact

# The null rule's share of the stored values' eps, and a tenth more.
NULL_ROUNDINGS = 0.66
# Columns whose norms differ by more than this cost each other no further digits.
UNIT_RANGE = 1e6


def require(errors, allowed, what):
    errors, allowed = np.broadcast_arrays(np.abs(np.atleast_1d(errors)), allowed)
    for place in np.argwhere(~(errors <= allowed))[:1]:
        at = tuple(place)
        raise AssertionError(f"{what} {place}: off by {errors[at]:.3g}, of {allowed[at]:.3g} allowed")


def assert_right_and_bounded(model, exact):
    """For a table that is known to be well conditioned: the promise and the report, with no allowance."""
    found = model.singular_values_[model.singular_values_ > 0].astype(float)
    error = np.abs(found**2 / exact.s[: len(found)] ** 2 - 1).max()
    assert error <= min(model.report_.error, PROMISE[exact.dtype.name]), model.report_
    assert_orthonormal(model.components_)


class Judge:
    """What each result may differ by from the exact one."""

    def __init__(self, exact):
        self.exact, self.s = exact, exact.s
        self.eps, self.promise = np.finfo(exact.dtype).eps.item(), PROMISE[exact.dtype.name]
        own = exact.along(exact.norms) + exact.s
        # What float64 arithmetic may round relative to: s₁, as far as other columns' units may count.
        size = np.minimum(exact.s[0], UNIT_RANGE * own + 1e3 * EPS64 * exact.s[0])
        n, p = exact.A.shape
        # Wide data is transposed, which mixes its columns, unless a few of them dwarf all others.
        if n < p and np.linalg.norm(np.sort(exact.norms)[:-9]) > exact.norms.max() / UNIT_RANGE:
            size = np.full(n, 2 * exact.s[0])
        self.arithmetic = 10 * np.sqrt(len(exact.s)) * EPS64 * size
        # A backward-stable SVD's error in a singular value. Directions mix where it spans their gap.
        stable = np.maximum(self.arithmetic, STABLE_EPS_MULTIPLE * self.eps * np.minimum(exact.s[0], own))
        gaps = np.abs(exact.s[:, None] - exact.s)
        self.stable = (stable * stable / np.maximum(gaps, stable + np.finfo(float).tiny)).max(axis=1)
        # The null rule sees the computed axis, which float64 rounding has mixed with its neighbours.
        angles = EPS64 * own / np.maximum(gaps, EPS64 * own + np.finfo(float).tiny)
        raw = np.maximum(exact.along(exact.raw_norms), (angles * exact.along(exact.raw_norms)).max(axis=1))
        stored = np.minimum(NULL_ROUNDINGS * exact.stored_eps * raw, 0.011 * own)
        self.null_level = np.maximum(2 * self.arithmetic, stored)
        # The reference's own error in a singular value.
        self.blur = 20 * EPS64 * exact.s + EPS64 / (100 if n < p else 500) * own

    def allowed(self, places):
        """In the squares of these singular values."""
        s, stable = self.s[places], self.stable[places]
        return self.promise * s**2 + stable * (2 * s + stable) + (2 * self.arithmetic[places]) ** 2

    def places(self, found):
        """The exact singular value that each found one above 0 stands for. Those between must be null."""
        real = found[found > 0, None]
        misses = np.abs(real - self.s) / np.maximum(real, self.s)
        # The matching in order with the least misses. Skipping a real direction costs more than all.
        through = np.cumsum(self.s > self.null_level) * (len(self.s) + 1.0)
        before = np.r_[0, through[:-1]]
        # costs[i][j] is the least for the first i + 1 values, if the last of them stands for s[j].
        costs, earlier = [], np.zeros(len(self.s))
        for miss in misses:
            costs.append(earlier + before + miss)
            earlier = np.r_[np.inf, np.minimum.accumulate(costs[-1] - through)[:-1]]
        places = [costs.pop().argmin()] if costs else []
        for cost in reversed(costs):
            places.insert(0, (cost - through)[: places[0]].argmin())
        place = places[-1] + 1 if places else 0
        skipped = np.delete(np.arange(max(place, len(found))), places)
        require(self.s[skipped], self.null_level[skipped], "a null direction")
        return np.array(places, int)

    def singular_values(self, found, report=None):
        found = found.astype(float)
        assert (np.diff(found) <= 0).all(), "the singular values do not descend"
        places = self.places(found)
        s, errors = self.s[places], found[: len(places)] ** 2 - self.s[places] ** 2
        require(errors, self.allowed(places), "a squared singular value")
        if report is not None:
            bound = report.error * np.maximum(s, found[: len(places)]) ** 2
            require(errors, bound + self.blur[places] * (2 * s + self.blur[places]), "against report_.error")
        return places

    def axes(self, components, places):
        """Orthonormal, and each carries its singular value. Gives those that are not null, as columns."""
        V = components.astype(float)
        require(V @ V.T - np.eye(len(V)), max(1e-9, 30 * self.eps), "the axes' products")
        V = V[: len(places), self.exact.columns].T
        squares = ((self.exact.A.astype(float) @ V) ** 2).sum(axis=0)
        require(squares - self.s[places] ** 2, 2 * self.allowed(places), "the squares of the scores")
        return V

    def discarded(self, found, places):
        rest = np.delete(np.arange(len(self.s)), places)
        nulls = rest[self.s[rest] <= self.null_level[rest]]
        squares = (self.s[rest] ** 2).sum()
        if found == 0:
            require(
                squares,
                (self.null_level[rest] ** 2).sum() * max(1, self.exact.A.shape[1] / len(self.s)),
                "a null rest",
            )
        else:
            require(
                found - squares,
                self.allowed(rest).sum() + (self.s[nulls] ** 2).sum(),
                "the discarded variance",
            )


def check_count(case, model, judge, places):
    exact, ratios = judge.exact, model.explained_variance_ratio_.astype(float)
    if not isinstance(case.k, float):
        assert model.n_components_ == (case.k or min(exact.A.shape)), f"{model.n_components_} components"
    elif ratios.all() and np.delete(judge.s > judge.null_level, places).any():
        assert ratios[:-1].sum() - judge.promise <= case.k <= ratios.sum() + judge.promise, "the fraction"


def check_pca(case, model, judge):
    exact = judge.exact
    places = judge.singular_values(model.singular_values_, model.report_)
    check_count(case, model, judge, places)
    judge.singular_values(np.sqrt(model.explained_variance_.astype(float) * exact.degrees))
    judge.singular_values(np.sqrt(model.explained_variance_ratio_.astype(float) * exact.scatter))
    judge.axes(model.components_, places)
    if model.n_components_ < min(exact.A.shape):
        others = exact.A.shape[1] - model.n_components_
        judge.discarded(float(model.noise_variance_) * exact.degrees * others, places)
    allowed = 2 * judge.eps * np.abs(exact.mean) + judge.promise * exact.std
    require(model.mean_[exact.columns] - exact.mean, allowed, "the mean")
    return places


def check_truncated_svd(case, model, judge):
    exact = judge.exact
    places = judge.singular_values(model.singular_values_, model.report_)
    check_count(case, model, judge, places)
    V = judge.axes(model.components_, places)
    spreads, stable = np.linalg.norm(exact.centred.astype(float) @ V, axis=0), judge.stable[places]
    allowed = judge.promise * spreads**2 + stable * (2 * spreads + stable)
    found = model.explained_variance_[: len(places)].astype(float) * exact.weight
    require(found - spreads**2, allowed, "the variance of the scores")
    return places


def check_scores(scores, places, judge):
    weighted = np.asarray(scores, float)[judge.exact.rows, : len(places)] * judge.exact.roots.astype(float)
    require((weighted**2).sum(axis=0) - judge.s[places] ** 2, 2 * judge.allowed(places), "the scores")


def check_svd(factors, judge):
    U, s, Vt = (np.asarray(factor, float) for factor in factors)
    places = judge.singular_values(s)
    V = judge.axes(Vt, places)
    require(U.T @ U - np.eye(len(s)), max(1e-9, 30 * judge.eps), "the left vectors' products")
    misses = np.linalg.norm(judge.exact.A.astype(float) @ V - (U * s)[:, : len(places)], axis=0)
    stable = np.maximum(judge.arithmetic[places], STABLE_EPS_MULTIPLE * judge.eps * judge.s[0])
    require(misses, judge.promise * judge.s[places] + stable, "X v - s u")


def check(case):
    """Raises an AssertionError that names what is wrong. Gives the steps of the fit, if it has any."""
    judge = Judge(Exact(case.X, case.centres, case.scale, case.row_weights, case.column_weights))
    weights = {"sample_weight": case.row_weights, "feature_weight": case.column_weights}
    with case.held() as X:
        if case.estimator == "svd":
            check_svd(sp.svd(X, case.k, solver=case.solver), judge)
            return ()
        if case.estimator == "batch_pca":
            fits = sp.batch_pca(X[None], case.k)
            found = np.sqrt(fits.explained_variance[0].astype(float) * judge.exact.degrees)
            judge.axes(fits.components[0], judge.singular_values(found))
            return ()
        if case.estimator == "IncrementalPCA":
            model = case.stream()
            scores = model.transform(X)
        elif case.estimator == "PCA":
            model = sp.PCA(case.k, svd_solver=case.solver, scale=case.scale)
            scores = model.fit_transform(X, **weights)
        else:
            model = sp.TruncatedSVD(case.k, algorithm=case.solver)
            scores = model.fit_transform(X, **weights)
        check_model = check_pca if case.centres else check_truncated_svd
        try:
            check_scores(scores, check_model(case, model, judge), judge)
        except AssertionError as error:
            error.add_note(", ".join(model.report_.steps))
            raise
        return model.report_.steps
