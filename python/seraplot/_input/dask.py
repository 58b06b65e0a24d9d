"""Dask arrays and DataFrames: each pass is a task for each chunk of rows, and a tree of merges."""

import math
import os
from itertools import accumulate
from typing import Any

import numpy as np

from .._data import Data, RowFunction
from .._types import Call, Labels, Matrix, Progress
from . import dask_tasks as tasks
from . import read
from .arrays import require_matrix
from .blocks import stored_dtype
from .sources import files_check
from .threads import dask_scheduler, is_cluster

# Partial results that one task merges, and so holds at once.
FAN_IN = 4
# Up to this width the solver is the covariance, so a pass that counts rows takes the full scatter too.
MODEST_WIDTH = 2048


def read_array(X: Matrix) -> Data:
    require_matrix(X.shape)
    if math.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns; call X.compute_chunk_sizes() first")
    dtype = stored_dtype(read(np.empty((0, X.shape[1]), X.dtype)))
    heights = None if math.isnan(X.shape[0]) else list(X.chunks[0])
    chunks = Chunks(X.to_delayed().tolist(), X.shape[1], dtype, heights)
    chunks.needs_census |= not isinstance(X._meta, np.ndarray)
    # Unlike the optimized graph of the delayed chunks, X holds on to the chunks that it has persisted.
    return DaskData(chunks, X, None)


def read_frame(X: Matrix) -> Data:
    no_rows = read(X._meta)
    partitions = [[partition] for partition in X.to_delayed()]
    chunks = Chunks(partitions, no_rows.shape[1], stored_dtype(no_rows), None)
    chunks.names = no_rows.names
    return DaskData(chunks, partitions[0][0], no_rows.names).typed(no_rows.column_epsilons)


class Chunks:
    """A grid of delayed chunks. The native module calls its `reduce` for each pass."""

    def __init__(self, grid: list[list[Any]], width: int, dtype: Any, heights: list[int] | None) -> None:
        self.grid, self.width, self.dtype = grid, width, dtype
        # The columns of a frame, which its partitions may hold in any order.
        self.names: Labels | None = None
        # For `Data.marked` of each chunk.
        self.marker: float | None = None
        # The rows of each chunk.
        self.heights = heights
        # Whether the rows or the stored values have yet to be counted.
        self.needs_census = heights is None
        self.call = Call()
        # Every delayed chunk carries the graph of all.
        self.check_files = files_check(grid[0][0])
        self._entries: int | None = None
        # The census's moments, and the passes that they can stand for.
        self._moments: Any = None
        self._answered: tuple[str, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        self._take_census()
        return sum(self.heights or ()), self.width

    @property
    def entries(self) -> int | None:
        self._take_census()
        return self._entries

    def reduce(self, request: dict[str, Any]) -> Any:
        if request["pass"] in self._answered and not request.keys() & {"scale", "roots", "marker"}:
            return self._moments
        return self._run(request).partial

    def _take_census(self) -> None:
        """Counts in the pass with which every fit begins, and keeps its result for when it is asked for."""
        if self.needs_census:
            passes = ("full", "diagonal") if self.width <= MODEST_WIDTH else ("diagonal",)
            self._moments, self.heights, self._entries = self._run({"pass": passes[0]})
            self._answered, self.needs_census = passes, False

    def layer(self, name: str, function: Any, shared: object) -> dict[Any, Any]:
        """The tasks `function(shared, place, pieces)` for each chunk of rows, with keys (name, index, 0)."""
        from dask.task_spec import DataNode, List, Task, TaskRef

        # As a task of its own it reaches each worker once.
        shared_key = f"shared-{name}"
        layer: dict[Any, Any] = {shared_key: DataNode(shared_key, shared)}
        starts = accumulate(self.heights, initial=0) if self.heights else [None] * len(self.grid)
        for index, (row, start) in enumerate(zip(self.grid, starts, strict=False)):
            key, place = (name, index, 0), tasks.Place(index, start, self.width, self.names, self.marker)
            pieces = List(*(TaskRef(piece.key) for piece in row))
            layer[key] = Task(key, function, TaskRef(shared_key), place, pieces)
        return layer

    def _run(self, request: dict[str, Any]) -> tasks.Outcome:
        from dask.task_spec import List, Task, TaskRef

        (n_jobs, progress), name = self.call, _unique(request["pass"])
        layer = self.layer(name, tasks.run_pass, (request, _threads(n_jobs)))
        level = leaves = [(name, index, 0) for index in range(len(self.grid))]
        # The tree depends on the chunks alone, so the bits do not depend on the workers.
        while len(level) > 1:
            groups = [level[first : first + FAN_IN] for first in range(0, len(level), FAN_IN)]
            level = [(f"merge-{name}", len(layer), index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                layer[key] = Task(key, tasks.merge, TaskRef(f"shared-{name}"), List(*map(TaskRef, group)))
        # Waiting for these keeps no partial result alive.
        marks = {(f"done-{name}", leaf[1]): leaf for leaf in leaves} if progress else {}
        layer |= {key: Task(key, bool, TaskRef(leaf)) for key, leaf in marks.items()}
        graph = _on_top(self.grid[0][0], name, layer)
        try:
            outcome: tasks.Outcome = self._compute(graph, level[0], list(marks), progress)
        finally:
            # Also after a failure, which would not name the cause.
            self.check_files()
        return outcome

    def _compute(self, graph: Any, root: Any, marks: list[Any], progress: Progress | None) -> Any:
        get = dask_scheduler(self.grid[0][0])
        if progress is None:
            return get(graph, root)
        stage, weights = ("pass", self.heights) if self.heights else ("chunks", [1] * len(marks))
        pending, done, total = dict(zip(marks, weights, strict=True)), 0, sum(weights)

        def finished(key: Any, *_: object) -> None:
            nonlocal done
            if key in pending:
                done += pending.pop(key)
                progress(stage, done, total)

        if not is_cluster(get):
            from dask.callbacks import Callback

            callbacks = [*Callback.active, (None, None, None, finished, None)]
            return get(graph, [root, *marks], callbacks=callbacks)[0]
        from distributed import as_completed

        result, *futures = get(graph, [root, *marks], sync=False)
        for future in as_completed(futures, loop=result.client.loop):  # type: ignore[no-untyped-call, unused-ignore]
            future.result()
            finished(future.key)
        return result.result()


class DaskData(Data):
    """Its number of rows reads 0 while it is unknown. Lazy results build on the graph of `source`."""

    def __init__(self, chunks: Chunks, source: Any, names: Labels | None) -> None:
        super().__init__(chunks, (sum(chunks.heights or ()), chunks.width), names)
        self._chunks, self._source = chunks, source

    def marked(self, marker: float) -> Data:
        self._chunks.marker = marker
        return self

    def attend(self, call: Call) -> None:
        self._chunks.call = call

    def threads(self, n_jobs: int | None) -> int:
        return _threads(n_jobs)

    def map_rows(self, function: RowFunction) -> Any:
        from dask.array import Array as DaskArray
        from dask.task_spec import Task

        chunks, name = self._chunks, _unique("rows")
        no_rows = function(np.empty((0, chunks.width), chunks.dtype), 0)
        layer, key = chunks.layer(name, tasks.map_rows, (function, no_rows.dtype)), f"shared-{name}"
        # Once for all chunks, as there may be as many files.
        layer[key] = Task(key, tasks.after, chunks.check_files, layer[key])
        graph = _on_top(self._source, name, layer)
        heights = tuple(chunks.heights or [math.nan] * len(chunks.grid))
        return DaskArray(graph, name, (heights, no_rows.shape[1:]), meta=no_rows)  # type: ignore[no-untyped-call, unused-ignore]


def _on_top(collection: Any, name: str, layer: dict[Any, Any]) -> Any:
    from dask.highlevelgraph import HighLevelGraph

    return HighLevelGraph.from_collections(name, layer, [collection])


def _threads(n_jobs: int | None) -> int:
    # Dask runs a task on each of a worker's threads, so a task's share of them is one.
    return 1 if n_jobs is None else n_jobs


def _unique(what: str) -> str:
    return f"seraplot-{what}-{os.urandom(16).hex()}"
