"""The quick share of `make fuzz`, and proof that its checks can fail."""

import numpy as np
import pytest
from fuzz.cases import draw
from fuzz.checks import Judge, check
from fuzz.exact import Exact, needs_long_double
from numpy.testing import assert_allclose
from reference import gaussian
from scipy.linalg import hadamard

import seraplot as sp

pytestmark = needs_long_double

# Rare cases: repeated terms, late means, a sparse stream's scale, graded dependences, a short stream.
RARE_SEEDS = [
    2002679, 1004484, 1007275, 3003627, 3017385, 5010959, 2213751,
    1008061, 1005532, 1008459, 3000852, 3300161, 3338954,
    # The judge's own: noisy clusters, mixed null directions, and wide matrices with huge columns or means.
    3302734, 1004363, 2229248, 7003717,
]  # fmt: skip


@pytest.mark.parametrize("seed", [*range(500), *RARE_SEEDS])
def test_a_random_fit_keeps_the_promise_and_its_reported_bound(seed):
    case = draw(seed, most_cells=30_000)
    print(case.words)
    check(case)


def test_the_reference_resolves_what_float64_cannot():
    # Hadamard matrices are orthogonal, and these products of theirs are exact.
    s = 2.0 ** np.array([0, -15, -30, -45])
    X = hadamard(64)[:, :4] * s @ hadamard(4)
    for matrix in (X, X.T):
        assert_allclose(Exact(matrix, centre=False).s, 16 * s, rtol=1e-5)


@pytest.mark.parametrize(
    ("factors", "complaint"),
    [
        ([1, 1 + 1e-7, 1], "a squared singular value"),
        ([1, 1 + 1e-10, 1], "against report_.error"),
        ([1, 1, 0], "a null direction"),
    ],
)
def test_a_wrong_value_is_caught(factors, complaint):
    X = gaussian(0, 100, 3)
    model, judge = sp.PCA(3).fit(X), Judge(Exact(X, centre=True))
    judge.singular_values(model.singular_values_, model.report_)
    with pytest.raises(AssertionError, match=complaint):
        judge.singular_values(model.singular_values_ * factors, model.report_)
