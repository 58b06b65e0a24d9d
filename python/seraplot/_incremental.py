"""PCA of rows that arrive in batches."""

from collections import ChainMap
from contextlib import nullcontext, suppress
from copy import copy
from functools import partial
from numbers import Integral
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from . import _columns, _forks, _native, _sklearn
from ._data import Data
from ._estimator import own_vars, public
from ._input.blocks import FileData
from ._input.streams import Stream
from ._model import learned, with_labels
from ._open import open_data, open_once
from ._probabilistic import ProbabilisticPCA
from ._types import Array, Call, Matrix, Scale, Weights, quiet_call
from ._warnings import warn_of_overflow
from ._weights import read_scale

# The attributes that need the eigenproblem, which is solved when one of them is read.
SOLVED = (
    "_constant_units",
    "_exact_mean",
    "_report",
    "feature_std_",
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "mean_",
    "n_components_",
    "n_samples_",
    "noise_variance_",
    "scale_",
    "singular_values_",
    "solver_",
)

# What the caller may have done to them.
_ASSIGNED = frozenset([*SOLVED, "_deleted"])


def _question(n: int, n_components: float | str | None, scale: Scale) -> str:
    # NumPy would shorten a long vector, and round it.
    return repr(
        (n, n_components, scale if isinstance(scale, bool) else np.asarray(read_scale(scale)).tolist())
    )


class _Stream:
    """The rows seen so far, and the last result with the question that it answers.

    `rows` has a lock inside, so once other threads can reach it, it is only used while forks are postponed.
    """

    def __init__(self, rows: _native.Accumulator, last: tuple[str, dict[str, Any]] = ("", {})) -> None:
        self.rows, self.last = rows, last

    def solve(self, n: int, n_components: float | str | None, scale: Scale, call: Call) -> dict[str, Any]:
        """The fitted attributes for the first `n` rows, or for more if another thread has added some."""
        question, answer = self.last
        if question != _question(n, n_components, scale):
            with _forks.postponed():
                answer = self.rows.solve(n_components, read_scale(scale), call)
            self.remember(answer.pop("n_samples_seen_"), n_components, scale, warn_of_overflow(answer))
        return answer

    def remember(
        self, n: int, n_components: float | str | None, scale: Scale, answer: dict[str, Any]
    ) -> None:
        self.last = _question(n, n_components, scale), answer

    def export(self, call: Call) -> dict[str, Any]:
        """What a pickle holds. A result for fewer rows is left out: it would tell of those added since."""
        question, answer = self.last
        is_current = question.startswith(f"({self.rows.shape[0]},")
        return {"rows": self.rows.export(call), "last": (question, answer) if is_current else ("", {})}

    def attributes(self) -> dict[str, Any]:
        n, p = self.rows.shape
        return {"_stream": self, "n_samples_seen_": n, "n_features_in_": p}


@public
class IncrementalPCA(ProbabilisticPCA):
    """Exact PCA of rows that arrive in batches: the result is that of `PCA.fit` on all of them.

    It keeps a p x p float64 matrix, for p up to 16,384, and solves the eigenproblem when a result is needed.
    So `n_components` and `scale` can be changed at any time, without new rows.

    Parameters
    ----------
    n_components, whiten, scale, device, n_jobs, verbose
        As for `PCA`, but `scale` cannot be "patterson", nor `n_components` "cv" or "parallel".
    svd_solver : {"auto", "covariance", "full"}
        How the rows are summarized. "covariance" keeps their covariance, which loses the smallest components
        of nearly dependent columns. "full" keeps the factor R of a QR decomposition, which is slower.
        "auto" is as accurate as `PCA`: it uses R only for batches whose covariance would lose digits.
    halflife : float or None
        Forget old rows: one that is followed by `halflife` others weighs half as much.
    batch_size : int or None
        Rows read at a time from a file, rounded up to whole chunks. It changes the result only by rounding.

    Attributes
    ----------
    n_samples_seen_ : the rows so far, without those of weight 0
    The others are those of `PCA`. The model is float32 if every batch was float32 or narrower.

    Examples
    --------
    >>> import seraplot as sp
    >>> pca = sp.IncrementalPCA(1).partial_fit([[2, 1]]).partial_fit([[4, 2], [6, 3]])
    >>> pca.explained_variance_.round(6)
    array([5.])
    """

    n_samples_seen_: int
    # Older pickles lack it.
    halflife: float | None = None

    def __init__(
        self,
        n_components: float | str | None = 2,
        whiten: bool = False,
        *,
        svd_solver: str = "auto",
        scale: Scale = False,
        halflife: float | None = None,
        batch_size: int | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.scale = scale
        self.halflife = halflife
        self.batch_size = batch_size
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Matrix, y: object = None, sample_weight: Matrix = None, feature_weight: Matrix = None
    ) -> Self:
        """As `PCA.fit`. `X` may also be an iterator of batches, a `RecordBatchReader` or a `LazyFrame`."""
        data = open_once(X, self.device)
        self._fit(data, self._weights(X, data, sample_weight, feature_weight))
        return self

    def partial_fit(
        self,
        X: Matrix,
        y: object = None,
        sample_weight: Matrix = None,
        feature_weight: Matrix = None,
        *,
        check_input: bool = True,
    ) -> Self:
        """Adds the rows of `X`, of shape (n, p), to those seen so far. `y` is ignored.

        The weights are those of `fit`. Later batches repeat the first `feature_weight`, or leave it out.
        Any number of rows will do, from one. If it fails, the model stays as it was. `check_input` is
        scikit-learn's, and is ignored: the checks are part of the pass over the rows.
        """
        data = open_data(X, self.device)
        take = partial(self._take, self._weights(X, data, sample_weight, feature_weight))
        self._run(take, data, leave=False)
        return self

    def set_partial_fit_request(self, **weights: bool | str | None) -> Self:
        """`set_fit_request` for `partial_fit`."""
        return self._request("partial_fit", weights)

    def _take(self, weights: Weights, data: Data, call: Call) -> None:
        # The reader of a file or a Dask collection may wait for a fork, so it runs outside the locks.
        batch = (
            self._read_apart(self._continuing(weights), data, call)
            if hasattr(data.native, "reduce")
            else None
        )
        with _forks.postponed(), self._adding():
            seen = self._seen()
            if "_stream" in seen:
                _columns.check(data, seen, type(self).__name__)
                stream, columns = seen["_stream"], _columns.of_both(seen, _columns.record(data))
            else:
                stream, columns = batch or self._start(data.shape[1], weights), _columns.record(data)
            if batch is None:
                self._add(stream, weights, data, call)
            elif batch is not stream:
                stream.rows.merge(batch.rows, call)
            self._store(stream.attributes() | columns)

    def _continuing(self, weights: Weights) -> Weights:
        """These weights, with those of the columns from earlier batches if they have none."""
        if weights.features is not None or (stream := own_vars(self).get("_stream")) is None:
            return weights
        with _forks.postponed():
            return weights._replace(features=stream.rows.feature_weight)

    def merge(self, other: "IncrementalPCA") -> Self:
        """Adds the rows that `other` has seen, which needs the same columns and solver, and is unchanged."""
        if not isinstance(other, IncrementalPCA):
            raise TypeError(f"only an IncrementalPCA can be merged, not {type(other).__name__}")
        theirs = other._seen()
        if "_stream" not in theirs:
            return self
        with _forks.postponed(), self._adding():
            ours = self._seen()
            _columns.check_models(theirs, ours)
            if self.halflife is not None or theirs["_stream"].rows.halflife is not None:
                raise ValueError("models with a halflife cannot be merged: their rows have no common order")
            weights = Weights(features=theirs["_stream"].rows.feature_weight)
            stream = ours.get("_stream") or self._start(theirs["n_features_in_"], weights)
            self._admit(stream, weights)
            stream.rows.merge(theirs["_stream"].rows, Call(self.n_jobs))
            self._store(stream.attributes() | _columns.of_both(ours, theirs))
        return self

    def _seen(self) -> dict[str, Any]:
        """A snapshot of the attributes of a model that rows can be added to or taken from."""
        seen = with_labels(own_vars(self).copy())
        if "components_" in seen and "_stream" not in seen:
            raise ValueError(
                "this IncrementalPCA has assigned or converted components_ but has seen no rows, so it "
                "cannot be continued or merged; call 'fit' to start again"
            )
        return seen

    def _adding(self) -> Lock:
        """Keeps two threads from each starting a stream, and from storing their counts out of order."""
        # The constructor may only store parameters, and `setdefault` is atomic.
        lock: Lock = own_vars(self).setdefault("_lock", Lock())
        return lock

    def _start(self, features: int, weights: Weights) -> _Stream:
        return _Stream(_native.Accumulator(features, self.svd_solver, self.halflife, weights))

    def _admit(self, stream: _Stream, weights: Weights) -> None:
        stream.rows.admit(
            self.n_components, read_scale(self.scale), self.whiten, self.svd_solver, self.halflife, weights
        )

    def _add(self, stream: _Stream, weights: Weights, data: Data, call: Call) -> None:
        self._admit(stream, weights)
        if (size := self.batch_size) is not None:
            if isinstance(size, bool) or not isinstance(size, Integral):
                raise TypeError(f"batch_size must be an integer or None, not {size!r}")
            if size < 1:
                raise ValueError(f"batch_size={size} must be at least 1")
            if isinstance(data, FileData):
                data.rows.batch_size = int(size)
        if isinstance(data, Stream) and weights.samples is not None:
            _add_batches(stream, weights.samples, data, call)
        else:
            data.feed(lambda rows: stream.rows.add(rows, data.weighted(weights), call))

    def _read_apart(self, weights: Weights, data: Data, call: Call) -> _Stream:
        stream = self._start(data.shape[1], weights)
        self._add(stream, weights, data, call)
        return stream

    def _solve(self, weights: Weights, data: Data, call: Call) -> dict[str, Any]:
        stream = self._read_apart(weights, data, call)
        seen = stream.attributes()
        if not seen["n_samples_seen_"]:
            raise ValueError("sample_weight is zero for all rows")
        return stream.solve(seen["n_samples_seen_"], self.n_components, self.scale, call) | seen

    def _store(self, fitted: dict[str, Any]) -> None:
        super()._store({name: value for name, value in fitted.items() if name not in SOLVED})
        # What the caller assigned belongs to the earlier rows.
        for name in own_vars(self).keys() & _ASSIGNED:
            del own_vars(self)[name]

    def _adopt(self, fitted: dict[str, Any]) -> None:
        if (stream := own_vars(self).get("_stream")) is None:
            super()._store(fitted)
            return
        solved = {name: fitted[name] for name in SOLVED if name in fitted}
        if "components_" in solved:
            stream.remember(stream.rows.shape[0], self.n_components, self.scale, solved)
        self._store(fitted | stream.attributes())

    def _to_file(self) -> dict[str, Any]:
        # No other thread can add rows to a copy, so its attributes and its state agree.
        twin = copy(self)
        seen = own_vars(twin)
        if "_stream" not in seen:
            return super()._to_file()
        if twin._rows_needed(seen):
            entries = {name: value for name, value in learned(seen).items() if name not in SOLVED}
        else:
            entries = super(IncrementalPCA, twin)._to_file()
        _check_columns(entries, seen["_stream"])
        return entries | {"state": seen["_stream"].rows.export(quiet_call(self.n_jobs))}

    def _from_file(self, entries: dict[str, Any]) -> None:
        if "state" in entries:
            self._stream = _Stream(_native.Accumulator.restore(entries["state"]))
            _check_columns(entries, self._stream)
            if repr(entries.get("n_samples_seen_")) != repr(rows := self._stream.rows.shape[0]):
                raise ValueError(f"n_samples_seen_ is not the {rows} rows of its state")
        self._adopt(learned(entries))

    def _rows_needed(self, seen: dict[str, Any]) -> int | None:
        """How many rows `n_components` takes, if the stream has seen fewer."""
        k, n, p = self.n_components, seen["n_samples_seen_"], seen["n_features_in_"]
        needed = p if k == "mle" else k
        return int(needed) if isinstance(needed, Integral) and n < needed <= p else None

    def _attributes(self) -> dict[str, Any]:
        seen = own_vars(self).copy()
        if "_stream" not in seen:
            return seen
        stream: _Stream = seen["_stream"]
        k, n = self.n_components, seen["n_samples_seen_"]
        if needed := self._rows_needed(seen):
            raise _sklearn.not_fitted(self, f"It has seen {n} row(s), and n_components={k!r} needs {needed}.")
        if not isinstance(self.scale, bool):
            # It can be set after the last batch.
            _columns.check_order(self.scale, "scale", with_labels(seen.copy()))
        attributes = stream.solve(n, k, self.scale, quiet_call(self.n_jobs)) | seen
        for name in seen.get("_deleted", ()):
            if name not in seen:
                attributes.pop(name, None)
        return attributes

    def __delattr__(self, name: str) -> None:
        if name in SOLVED and "_stream" in own_vars(self):
            # It must not be solved again when it is next read.
            setattr(self, name, getattr(self, name))
            self._deleted: tuple[str, ...] = (*own_vars(self).get("_deleted", ()), name)
        super().__delattr__(name)

    if not TYPE_CHECKING:  # or a misspelt attribute would pass

        def __getattr__(self, name):
            if name in SOLVED and name in (attributes := self._attributes()):
                return attributes[name]
            if name in SOLVED and "components_" not in attributes:
                raise _sklearn.not_fitted(self)
            return object.__getattribute__(self, name)

        @property
        def __dict__(self):
            """What `vars` gives. Wrappers copy the fitted attributes from it, so it solves for them."""
            own = own_vars(self)
            if "_stream" in own:
                # Too few rows, or a bad parameter, is an error of the method that needs the model.
                with suppress(ValueError, TypeError):
                    solved = {name: value for name, value in self._attributes().items() if name not in own}
                    return ChainMap(own, solved)
            return own

        @__dict__.setter
        def __dict__(self, attributes):
            attributes = dict(attributes)
            own_vars(self).clear()
            own_vars(self).update(attributes)

    def __dir__(self) -> list[str]:
        own = own_vars(self)
        return list({*dir(type(self)), *own, *(SOLVED if "_stream" in own else ())})

    def __getstate__(self) -> dict[str, Any]:
        # Without a lock, no batch has been added to a stream that other threads can reach.
        with _forks.postponed(), own_vars(self).get("_lock") or nullcontext():
            state = super().__getstate__()
            if stream := state.get("_stream"):
                state["_stream"] = stream.export(quiet_call(self.n_jobs))
        state.pop("_lock", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if plain := own_vars(self).get("_stream"):
            self._stream = _Stream(_native.Accumulator.restore(plain["rows"]), plain["last"])


def _add_batches(stream: _Stream, sample_weight: Array, batches: Stream, call: Call) -> None:
    """Gives each batch the next weights of one vector."""
    used = 0

    def add(rows: object) -> None:
        nonlocal used
        first, used = used, used + stream.rows.rows_of(rows)
        if used > len(sample_weight):
            raise ValueError(f"sample_weight has {len(sample_weight)} values, but X has more rows")
        stream.rows.add(rows, batches.weighted(Weights(sample_weight[first:used])), call)

    batches.feed(add)
    if used < len(sample_weight):
        raise ValueError(f"sample_weight has {len(sample_weight)} values, but X has {used} rows")


def _check_columns(entries: dict[str, Any], stream: _Stream) -> None:
    if (found := entries.get("n_features_in_")) != (p := stream.rows.shape[1]):
        raise ValueError(f"the model has {found} features, but the rows that it has seen have {p}")
