"""The singular values of a table's stored values, a thousand times more accurate than float64 can promise."""

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg

EPS64 = np.finfo(float).eps
HAS_LONG_DOUBLE = np.finfo(np.longdouble).eps < EPS64 / 1000
needs_long_double = pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="long double is no wider than float64")


def jacobi_svd(A, has_graded_rows):
    """s and V of a tall matrix by LAPACK's `dgejsv`, whose errors are relative to each row and column."""
    A = A if has_graded_rows else np.linalg.qr(A, mode="r")
    s, _, V, work, _, info = scipy.linalg.lapack.dgejsv(A, joba=2, jobu=3, jobv=0, jobr=0)
    assert info == 0
    return s * work[0] / work[1], V


def long_svd(A):
    """s and V of a long-double matrix.

    A float64 SVD gives a basis in which the columns are nearly orthogonal. Those that cancel on the way there
    are formed in long double. Rounding them afterwards moves each singular value by a few eps of itself.
    """
    is_wide = A.shape[0] < A.shape[1]
    tall = np.ascontiguousarray(A.T if is_wide else A)
    rounded = tall.astype(float)
    s, basis = jacobi_svd(rounded, is_wide)
    image = rounded @ basis
    cancels = s < 0.03 * np.linalg.norm(rounded, axis=0) @ np.abs(basis)
    image[:, cancels] = np.dot(tall, np.asfortranarray(basis[:, cancels], np.longdouble))
    s, turn = jacobi_svd(image, is_wide)
    order = np.argsort(-s)
    if is_wide:
        return s[order], np.linalg.qr(image @ turn[:, order])[0]
    return s[order], basis @ turn[:, order]


class Exact:
    """A = diag(√row weights) (X - 1 μᵀ) diag(gain), its SVD, and the norms that errors are relative to.

    Rows and columns of weight 0 are left out.
    """

    def __init__(self, X, centre, scale=False, row_weights=None, column_weights=None):
        self.stored_eps = EPS64 if X.dtype.kind in "iub" else float(ml_dtypes.finfo(X.dtype).eps)
        self.dtype = np.dtype(float if self.stored_eps == EPS64 else np.float32)
        w = np.ones(len(X)) if row_weights is None else row_weights
        gain = np.ones(X.shape[1]) if column_weights is None else np.sqrt(column_weights)
        self.rows, self.columns = w > 0, gain > 0
        values = np.asfortranarray(X[self.rows][:, self.columns].astype(float), np.longdouble)
        w, gain = w[self.rows].astype(np.longdouble)[:, None], gain[self.columns]
        self.weight = float(w.sum())
        # W - min(1, Σw² / W), without cancellation.
        self.degrees = float(max(w.sum() - 1, 2 * (w[1:] * w.cumsum(axis=0)[:-1]).sum() / w.sum()))
        centred = values - values[w.argmax()]
        for _ in range(2):
            centred -= (w * centred).sum(axis=0) / w.sum()
        self.mean = (values - centred)[w.argmax()].astype(float)
        self.std = np.sqrt((w * centred**2).sum(axis=0) / self.degrees).astype(float)
        if scale:
            varies = self.std > 2 * min(self.stored_eps, np.finfo(np.float32).eps) * np.abs(self.mean)
            gain = gain * varies / np.where(varies, self.std, 1)
        self.gain, self.roots = gain, np.sqrt(w)
        self.centred = centred * self.roots * gain
        self.A = self.centred if centre else values * self.roots * gain
        self.scatter = float((self.centred**2).sum())
        self.s, self.V = long_svd(self.A)
        self.norms = np.linalg.norm(self.A.astype(float), axis=0)
        self.raw_norms = np.linalg.norm((values * self.roots * gain).astype(float), axis=0) * (self.norms > 0)

    def along(self, norms):
        """‖v ∘ norms‖ for each singular vector v."""
        return np.linalg.norm(self.V.T * norms, axis=1)
