"""Long vectors stay on the GPU until the axes are final, and come back once. The stand-in counts them."""

import cuda_standin
import pytest
from cuda_standin import run_on_standin

pytestmark = pytest.mark.skipif(bool(cuda_standin.obstacle()), reason=str(cuda_standin.obstacle()))

K = 40
# The means, spreads and shifts of the columns take about this many vectors each way.
COLUMN_STATISTICS = 15


def vectors_copied(cases, sm):
    """For each fit of data on the GPU, its uploads and its downloads in float64 vectors over the columns."""
    snippet = f"""
        from cuda_standin.gpu import LateArray, copies_of

        counts = []
        for solver, n, p in {cases}:
            rng = np.random.default_rng(0)
            X = rng.standard_normal((n, 50)) / np.arange(1, 51) ** 0.5 @ rng.standard_normal((50, p))
            model, on_gpu = sp.PCA({K}, svd_solver=solver, n_jobs=1), LateArray(X)
            uploads, downloads = copies_of(lambda: model.fit(on_gpu))
            scores = (X - X.mean(axis=0)) @ model.components_.T
            assert np.allclose(scores.var(axis=0, ddof=1), model.explained_variance_)
            # No transposing is left for the host: the axes arrive one after the other.
            assert np.array_equal(np.abs(downloads.head), np.abs(model.components_[0, :8]))
            counts.append([uploads.bytes / (8 * p), downloads.bytes / (8 * p)])
        report(counts)
    """
    return run_on_standin(snippet, sm=sm)


@pytest.mark.parametrize("sm", [80, 90])
def test_the_axes_of_wide_data_are_downloaded_once_and_never_uploaded(sm):
    cases = [(solver, 100, 30_000) for solver in ("covariance", "krylov", "full", "randomized")]
    *converged, randomized = vectors_copied(cases, sm)
    for uploads, downloads in converged:
        assert uploads <= COLUMN_STATISTICS
        assert K <= downloads <= K + COLUMN_STATISTICS
    # Its start block, with ten vectors more than are kept, is drawn on the host. To measure what the
    # axes leave of this data, the finished ones go up again.
    uploads, downloads = randomized
    assert uploads <= (K + 10) + K + COLUMN_STATISTICS
    assert K <= downloads <= K + 10 + COLUMN_STATISTICS
