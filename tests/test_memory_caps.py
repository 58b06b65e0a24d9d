"""Under any cap on the address space, a call succeeds or raises MemoryError. It never ends the process."""

import inspect
import re
from functools import cache

import pytest
from subprocesses import linux_only, run_python

import seraplot as sp
from seraplot._rotation import Rotation
from seraplot._variables import Variables

# What the calls name their objects.
OWNERS = {
    "sp": sp,
    "sp.plot": sp.plot,
    "sp.scanpy": sp.scanpy,
    "pca": sp.PCA,
    "stream": sp.IncrementalPCA,
    "uncentred": sp.TruncatedSVD,
    "rotation": Rotation,
    "variables": Variables,
}

# Memory grows with the long side of a tall or a wide table.
ON_TALL_AND_WIDE = [
    "sp.svd(X, 3)",
    "sp.svd(sparse, 3)",
    "sp.svd_flip(scores, pca.components_)",
    "sp.ridge(X, row_weights, [0, 1])",
    "sp.batch_pca(X[None], 3)",
    "sp.scanpy.pca(cells, 3, scale=True, max_value=3, mask_var=column_weights > 0)",
    "pca.fit(X)",
    "pca.fit_transform(single, sample_weight=row_weights, feature_weight=column_weights)",
    "pca.fit_transform(sparse, sample_weight=row_weights, feature_weight=column_weights)",
    "sp.PCA(3, svd_solver='randomized', scale=column_weights + 1).fit(X)",
    "pca.fit_transform(by_columns)",
    "pca.fit_transform(mapped, sample_weight=row_weights)",
    "sp.PCA('cv').fit(repeated)",
    "sp.PCA('parallel').fit(X)",
    "sp.PCA(3, missing='mean').fit(gappy)",
    "sp.PCA(3, missing='fit', tol=0.1).fit(gappy)",
    "sp.TruncatedSVD(3).fit_transform(X, sample_weight=row_weights, feature_weight=column_weights)",
    "pca.transform(X)",
    "pca.transform(sparse)",
    "pca.inverse_transform(scores)",
    "pca.score(X)",
    "pca.score_samples(sparse)",
    "pca.hotelling_t2(X)",
    "pca.reconstruction_error(X)",
    "pca.control_limits(X)",
    "pca.contributions(X, 'q')",
    "pca.contributions(sparse, 't2')",
    "pca.contributions(X, 'z')",
    "pca.impute(gappy)",
    "filling.transform(gappy)",
    "filling.score_samples(gappy)",
    "rotation.transform(X)",
    "rotation.inverse_transform(scores)",
]
ON_TALL = [
    "sp.batch_pca(X.reshape(-1, 4, 3), 3)",
    "sp.PCA(3, missing='fit', tol=0.1).fit(gappy * np.logspace(0, 4, p))",
    "sp.IncrementalPCA(3, halflife=1000).fit(X, sample_weight=row_weights)",
    "sp.plot.scores(pca, X, max_points=100, ax=new_axes())",
    "sp.plot.biplot(pca, X, max_points=100, ax=new_axes())",
    "sp.plot.control_chart(pca, X, limits, ax=(new_axes(), new_axes()))",
]
ON_WIDE = [
    "pca.loadings_",
    "pca.variables()",
    "variables.to_pandas()",
    "pca.rotate('varimax')",
    "pca.rotate('promax')",
    "rotation.summary()",
    "rotation.to_pandas()",
    "pca.summary()",
    "pca.truncate(2)",
    "pca.to_affine()",
    "pca.save(path)",
    "uncentred.save(path)",
    "sp.load(saved)",
    "labelled.save(path)",
    "sp.load(saved_labelled)",
    "pickle.loads(pickle.dumps(pca))",
    "sp.from_sklearn(theirs)",
    "sp.plot.loadings(pca, top=3, ax=new_axes())",
    "sp.plot.correlation_circle(pca, top=3, ax=new_axes())",
    "sp.plot.contributions(pca, X, top=3, ax=new_axes())",
]
# Memory grows with the square of the order.
ON_SQUARE = [
    "sp.svd(X)",
    "sp.svd(X[:, :250], n_jobs=2)",
    "sp.svd(X[:200])",
    "sp.svd(steep)",
    "sp.ridge(X, X[0], [0, 1])",
    "sp.batch_pca(X[None], p)",
    "sp.PCA(None).fit_transform(X * np.logspace(0, -12, p))",
    "sp.PCA(None, svd_solver='full').fit_transform(steep)",
    "sp.PCA('mle').fit(X)",
    "sp.TruncatedSVD(100, algorithm='krylov').fit_transform(X)",
    "sp.IncrementalPCA(None).fit(steep).partial_fit(X).get_covariance()",
    "stream.fit(X)",
    "stream.partial_fit(X[:5]).transform(X)",
    "stream.merge(other_stream)",
    "stream.truncate(2)",
    "stream.save(path)",
    "sp.load(saved_stream)",
    "pickle.loads(pickle.dumps(stream))",
    "pca.get_covariance()",
    "pca.get_precision()",
    # These take little memory, whatever the table.
    "sp.cuda_available()",
    "sp.plot.scree(pca, ax=new_axes())",
    "pca.report_, hasattr(pca, 'rank_curve_') and pca.rank_curve_",
    "pca.get_feature_names_out(), rotation.get_feature_names_out()",
    "pca.set_params(**pca.get_params()), pca.set_output(transform='default')",
    "pca.get_metadata_routing(), pca.set_fit_request(), stream.set_partial_fit_request()",
    "pca.onnx_converter(), pca.onnx_shape_calculator(), uncentred.onnx_converter()",
]
CALLS = {
    (100_000, 6): ON_TALL_AND_WIDE + ON_TALL,
    (12, 40_000): ON_TALL_AND_WIDE + ON_WIDE,
    (300, 300): ON_SQUARE,
}

OBJECTS = """
    import pickle, tempfile
    import anndata, scipy.sparse, sklearn.decomposition
    from matplotlib.figure import Figure

    sklearn.set_config(enable_metadata_routing=True)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, 3)) @ rng.standard_normal((3, p)) + 0.3 * rng.standard_normal((n, p))
    single, sparse = X.astype(np.float32), scipy.sparse.csr_array(X * (abs(X) > 1.5))
    gappy, repeated, cells = X.copy(), np.r_[X, X[:3]], anndata.AnnData(sparse)
    gappy[0, ::2] = np.nan
    row_weights, column_weights = np.linspace(0, 1, n), np.linspace(0, 1, p)
    pca, uncentred = sp.PCA(3, scale=True).fit(X), sp.TruncatedSVD(3).fit(X)
    filling, theirs = sp.PCA(3, missing="fit").fit(X), sklearn.decomposition.PCA(3).fit(X)
    scores, limits = pca.transform(X), pca.control_limits(X)
    rotation, variables = pca.rotate(), pca.variables()
    folder = tempfile.TemporaryDirectory()
    path, saved, saved_labelled, saved_stream = (os.path.join(folder.name, name) for name in "abcd")
    labelled = sp.PCA(3).fit(X)
    labelled.feature_names_in_ = [f"column {j}" for j in range(p)]
    pca.save(saved), labelled.save(saved_labelled)
    by_columns = scipy.sparse.csc_array(X * (np.arange(p) % 3 == 0) * (X > 0))
    np.save(path + ".npy", X)
    mapped = np.load(path + ".npy", mmap_mode="r")
    if n == p:
        steep = X * np.logspace(0, -9, p) @ X
        stream, other_stream = sp.IncrementalPCA(3).fit(X), sp.IncrementalPCA(3).fit(steep)
        stream.save(saved_stream)

    def new_axes():
        return Figure().subplots()

    # Modules are imported, and fonts opened, before there is a cap.
    sp.plot.biplot(pca, X[:9]), sp.scanpy.pca, pca.summary(), pca.onnx_converter(), sp.cuda_available()
"""

# A step is less than a float64 vector over the long side, or than a square table. So some cap falls within
# each large allocation.
RISING_CAPS = """
    import itertools, resource, traceback

    def run_under_rising_caps(call):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        code, (_, hard) = compile(call, "call", "eval"), resource.getrlimit(resource.RLIMIT_AS)
        for room in itertools.count(1 << 20, step):
            resource.setrlimit(resource.RLIMIT_AS, (status_bytes("VmSize") + room, hard))
            try:
                return eval(code, globals())
            except MemoryError:
                pass
            finally:
                resource.setrlimit(resource.RLIMIT_AS, (hard, hard))

    outcomes, step = {}, 7 * (n * p if n == p else max(n, p))
    for call in calls:
        with tempfile.TemporaryFile("w+") as errors:
            if not (pid := os.fork()):
                os.dup2(errors.fileno(), 2)
                try:
                    run_under_rising_caps(call)
                    os._exit(0)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            errors.seek(0)
            outcomes[call] = status, errors.read()
    report(outcomes)
"""


@cache
def outcomes(shape):
    """The exit status and the error output of each call on a table of this shape."""
    return run_python(
        f"    (n, p), calls = {shape}, {CALLS[shape]}{OBJECTS}{RISING_CAPS}",
        # glibc would otherwise serve calls from memory that it has kept or reserved, whatever the cap.
        MALLOC_MMAP_THRESHOLD_=str(128 << 10),
        MALLOC_ARENA_MAX="1",
        OMP_NUM_THREADS="1",
        RUST_BACKTRACE="0",
        OPENBLAS_NUM_THREADS="1",
    )


@linux_only
@pytest.mark.parametrize(
    ("shape", "call"), [(shape, call) for shape in CALLS for call in CALLS[shape]], ids=str
)
def test_a_memory_cap_never_aborts(shape, call):
    status, errors = outcomes(shape)[call]
    assert status == 0, errors


def implementation(owner, name):
    """What runs for this name. Estimators that inherit a method share its code."""
    member = getattr(owner, name, None)
    member = getattr(member, "fget", member)
    return getattr(member, "__code__", member)


def test_every_public_call_is_listed():
    text = " ".join(call for calls in CALLS.values() for call in calls)
    listed = [
        implementation(owner, name)
        for prefix, owner in OWNERS.items()
        for name in re.findall(rf"(?<![\w.]){re.escape(prefix)}\.(\w+)", text)
    ]
    unlisted = [
        f"{prefix}.{name}"
        for prefix, owner in OWNERS.items()
        for name in (owner.__all__ if inspect.ismodule(owner) else dir(owner))
        if not name.startswith("_")
        and (callable(getattr(owner, name)) or isinstance(getattr(owner, name), property))
        and implementation(owner, name) not in listed
    ]
    assert unlisted == []
