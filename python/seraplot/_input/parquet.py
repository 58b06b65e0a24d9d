"""Parquet files and Arrow data sets, decoded a batch at a time in each pass."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from .._data import Data
from .._types import Array, Matrix
from . import arrow, blocks
from .tables import float_type, narrow_epsilon, regrouped

# Gives the features in order, in record batches of at most so many rows.
Batches = Callable[[int], Iterator[Any]]
# Without a buffer of its own, the reader holds a row group's stored bytes beside its values.
BUFFER_BYTES = 1 << 20
# The row groups of one scan are decoded side by side.
BATCHES_IN_A_SCAN = 2


def read_file(X: Matrix) -> Data:
    # By position, as names may repeat.
    features = arrow.feature_positions(X.schema_arrow)

    def batches(rows: int) -> Iterator[Any]:
        # By default the reader keeps the bytes of all the row groups that it is asked for.
        for group in range(X.num_row_groups):
            yield from (batch.select(features) for batch in X.iter_batches(rows, [group]))

    return _read([X.schema_arrow], X.metadata.num_rows, batches)


def read_dataset(X: Matrix) -> Data:
    """A threaded scan runs ahead of a slower pass without limit, so each covers only a few row groups."""
    # No public call shows the filter of a data set, or the fragments of one that has a filter.
    condition = X._scan_options.get("filter")
    fragments = list(X._get_fragments(condition))
    schemas = _own_schemas(X.schema, next(X._get_fragments(None), None), fragments)
    shards = [
        (fragment, schema, rows)
        for fragment, schema in zip(fragments, schemas, strict=True)
        if (rows := fragment.scanner(schema, columns=[], filter=condition, **_options(fragment)).count_rows())
    ]
    names = _features(X.schema).names

    def batches(rows: int) -> Iterator[Any]:
        for fragment, schema, _ in shards:
            options = _options(fragment)
            for part in _parts(fragment, BATCHES_IN_A_SCAN * rows):
                yield from part.to_batches(schema, names, condition, batch_size=rows, **options)

    distinct = list({id(schema): schema for _, schema, _ in shards}.values())
    return _read(distinct or [X.schema], sum(rows for *_, rows in shards), batches)


def _options(fragment: Any) -> dict[str, Any]:
    """The scan options of the caller's format, with a buffer if they have none."""
    if not isinstance(fragment, ds.ParquetFileFragment):
        return {}
    # The copy lacks the keys of an encrypted file, but the fragment keeps them with its footer.
    options = copy(fragment.format.default_fragment_scan_options)
    if not options.use_buffered_stream:
        options.use_buffered_stream, options.buffer_size, options.pre_buffer = True, BUFFER_BYTES, False
    return {"fragment_scan_options": options}


def _own_schemas(schema: Any, first: Any, fragments: list[Any]) -> list[Any]:
    """`schema` with the types that each fragment stores. Fragments that agree share one object.

    A data set takes the types of its `first` file, and would cast the others to them. A type that the first
    file does not have is the caller's choice, and stays.
    """
    if first is None:
        return []
    declared = {
        field.name
        for field in first.physical_schema
        if field.name in schema.names and field.type not in (pa.null(), schema.field(field.name).type)
    }
    physical = [fragment.physical_schema for fragment in fragments]
    keys = [stored.remove_metadata().serialize().to_pybytes() for stored in physical]
    layouts = {
        key: {field.name: field.type for field in stored if field.type != pa.null()}
        for key, stored in dict(zip(keys, physical, strict=True)).items()
    }

    def retyped(field: Any, own: Any) -> Any:
        if field.name in declared:
            return field
        if own is None:
            # The fragment has only nulls here, or no such column: any other fragment's type will do.
            stored = (types[field.name] for types in layouts.values() if field.name in types)
            own = next(stored, field.type)
        return field.with_type(own).with_nullable(True)

    schemas = {
        key: pa.schema([retyped(field, types.get(field.name)) for field in schema], schema.metadata)
        for key, types in layouts.items()
    }
    return [schemas[key] for key in keys]


def _parts(fragment: Any, most_rows: int) -> Iterator[Any]:
    """Runs of the fragment's row groups, each with at most so many rows or with only one group."""
    if not isinstance(fragment, ds.ParquetFileFragment):
        yield fragment
        return
    run: list[int] = []
    rows = 0
    for group in fragment.row_groups:
        if run and rows + group.num_rows > most_rows:
            yield fragment.subset(row_group_ids=run)
            run, rows = [], 0
        run.append(group.id)
        rows += group.num_rows
    if run:
        yield fragment.subset(row_group_ids=run)


def _features(schema: Any) -> Any:
    return pa.schema([schema.field(position) for position in arrow.feature_positions(schema)])


def _read(schemas: list[Any], n: int, batches: Batches) -> Data:
    """Each batch has the features of one of `schemas`, which differ only in their types."""
    first, *others = schemas = list(map(_features, schemas))
    if n == 0:
        return arrow.read_table(first.empty_table())
    holds_vectors = arrow.is_one_vector_column(first)
    for other in others:
        if arrow.is_one_vector_column(other) != holds_vectors:
            raise ValueError(
                f"column {first.names[0]!r} of X has type {first.types[0]} in one file, "
                f"and {other.types[0]} in another"
            )
    if holds_vectors:
        p = arrow.vector_width(pa.nulls(0, first.types[0])) or arrow.vector_width(
            next(batch for batch in batches(blocks.LEAST_ROWS) if len(batch)).column(0)
        )
        dtypes = [arrow.vectors(pa.nulls(0, schema.types[0]), p, 0).dtype for schema in schemas]
    else:
        p, dtypes = len(first), [arrow.table_values(schema.empty_table()).dtype for schema in schemas]
    dtype = dtypes[0] if len(set(dtypes)) == 1 else np.dtype(float_type(dtypes))

    def decoded(height: int) -> Iterator[Array]:
        start = 0
        for batch in batches(height):
            values = arrow.vectors(batch.column(0), p, start) if holds_vectors else arrow.table_values(batch)
            # Integers stay floats in a batch that has a null.
            yield values.astype(np.promote_types(values.dtype, dtype), copy=False)
            start += len(batch)

    rows = blocks.Rows((n, p), dtype, lambda height: regrouped(decoded(height), height))
    data = blocks.FileData(rows, None if holds_vectors else first.names)
    epsilons = np.array(
        [
            np.full(p, narrow_epsilon(own)) if (mixed := arrow.epsilons(schema)) is None else mixed
            for schema, own in zip(schemas, dtypes, strict=True)
        ]
    )
    if (epsilons == narrow_epsilon(dtype)).all():
        return data
    # A column is as exact as its widest type, but a marker was rounded to its narrowest.
    data.marker_epsilons = epsilons.max(axis=0)
    return data.typed(epsilons.min(axis=0))
