"""A child that is forked while other threads use a model neither hangs nor sees half a change."""

import os

import pytest
from subprocesses import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

IN_CHILD = """
import pickle, signal, threading, time

def status_of_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(20)  # ends a child that inherited a held lock
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1]
"""


@pytest.mark.parametrize(
    "work",
    [
        "model.partial_fit(X)",
        "model.merge(other)",
        "model.partial_fit(X).components_",
        "sp.IncrementalPCA().merge(model), pickle.dumps(model)",
    ],
)
def test_fork_while_another_thread_uses_a_stream(work):
    statuses = run_python(
        f"""
        X, finished = np.random.default_rng(0).standard_normal((2000, 100)), threading.Event()
        model, other = (sp.IncrementalPCA(3, n_jobs=1).fit(X) for _ in range(2))
        scatter = model.singular_values_**2

        def keep_working():
            while not finished.is_set():
                {work}

        def is_whole():
            copies = model.n_samples_seen_ / len(X) + 1
            return np.allclose(model.partial_fit(X).singular_values_**2, copies * scatter)

        threading.Thread(target=keep_working).start()
        statuses = [time.sleep(0.003) or status_of_child(is_whole) for _ in range(5)]
        finished.set()
        report(statuses)
        """,
        imports=IN_CHILD,
    )
    assert statuses == [0] * 5


def test_the_reader_of_a_batch_may_fork():
    pytest.importorskip("dask.array")
    rows = run_python(
        """
        import dask.array as da
        X = np.random.default_rng(0).standard_normal((600, 4))
        model = sp.IncrementalPCA().partial_fit(X)

        def read(chunk):
            assert status_of_child(lambda: model.partial_fit(X).n_samples_seen_ == 1200) == 0
            return chunk

        report(model.partial_fit(da.from_array(X, chunks=-1).map_blocks(read, meta=X[:0])).n_samples_seen_)
        """,
        imports=IN_CHILD,
    )
    assert rows == 1200


def test_fork_during_the_first_calls_of_a_process():
    statuses = run_python(
        """
        X = np.random.default_rng(0).standard_normal((50, 5))

        def work():
            for model in (sp.PCA(whiten=True), sp.IncrementalPCA(), sp.TruncatedSVD()):
                model.fit(X).transform(X)
            return sp.IncrementalPCA().partial_fit(X).control_limits(X)

        (thread := threading.Thread(target=work)).start()
        statuses = [status_of_child(work)]
        while thread.is_alive():
            statuses.append(status_of_child(work))
        report(statuses)
        """,
        imports=IN_CHILD,
    )
    assert set(statuses) == {0}
