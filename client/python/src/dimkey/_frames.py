"""The kinds of data that callers have: how to read each as Arrow, and how to add columns to it."""

import mmap
import os
import re
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from dimkey._errors import InvalidInput
from dimkey._parquet import ParquetSource
from dimkey._values import from_objects


def _is(value: object, module: str, name: str) -> bool:
    """isinstance, for a library that need not be installed."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


class Frame:
    """Named columns."""

    names: list[str]
    source = ""
    """What to call it in errors and in the garbage log."""

    def read(self, positions: Sequence[int], keys: Container[int] = ()) -> pa.RecordBatchReader:
        """Those columns, in that order. The ones in `keys` hold business keys."""
        raise NotImplementedError

    def read_all(self) -> pa.RecordBatchReader:
        return self.read(range(len(self.names)))

    def rereader(
        self, positions: Sequence[int], keys: Container[int] = ()
    ) -> Callable[[], pa.RecordBatchReader]:
        """As `read`, any number of times."""
        return lambda: self.read(positions, keys)


class Held(Frame):
    """A frame in memory. Only the columns that are needed become Arrow, and the rest stay as is."""

    def __init__(self, data: Any, names: Iterable[object]) -> None:
        self.data = data
        self.names = [str(name) for name in names]

    def column(self, position: int) -> Any:
        raise NotImplementedError

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        """A frame of the caller's kind, with the columns `kept` and then `added`."""
        raise NotImplementedError

    def read(self, positions: Sequence[int], keys: Container[int] = ()) -> pa.RecordBatchReader:
        names = [self.names[i] for i in positions]
        columns = [to_column(self.column(i), self.names[i], i in keys) for i in positions]
        return table_of(columns, names).to_reader()


class _Arrow(Held):
    def column(self, position: int) -> Any:
        return self.data.column(position)

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        out = self.data.select(kept)
        for field, column in zip(added.schema, added.columns, strict=True):
            whole = column if isinstance(out, pa.Table) else column.combine_chunks()
            out = out.append_column(field, whole)
        return out.replace_schema_metadata(lasting_metadata(out.schema))

    def read_all(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(self.data)


class _Pandas(Held):
    """A named level of the index counts as a column."""

    def __init__(self, data: Any) -> None:
        self.width = len(data.columns)
        levels = [name for name in data.index.names if name is not None and name not in data]
        self.levels = [data.index.get_level_values(name) for name in levels]
        super().__init__(data, [*data.columns, *levels])

    def column(self, position: int) -> Any:
        if position < self.width:
            return self.data.iloc[:, position]
        return self.levels[position - self.width]

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        out = self.data.iloc[:, [i for i in kept if i < self.width]]
        return out.assign(**{name: added[name].to_numpy().copy() for name in added.column_names})

    def read_all(self) -> pa.RecordBatchReader:
        """With the metadata from which pandas restores its index and types."""
        try:
            table = pa.Table.from_pandas(self.data, preserve_index=bool(self.levels))
        except (pa.ArrowException, ValueError) as error:
            raise InvalidInput(f"the frame does not fit Arrow's types: {error}") from None
        return table.select(self.names).to_reader()


class _Polars(Held):
    def __init__(self, data: Any) -> None:
        self.lazy = _is(data, "polars", "LazyFrame")
        data = data.collect() if self.lazy else data
        super().__init__(data, data.columns)

    def column(self, position: int) -> Any:
        return self.data.to_series(position)

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        out = self.data[[self.names[i] for i in kept]] if kept else None
        new = sys.modules["polars"].DataFrame(added)
        out = new if out is None else out.hstack(new)
        return out.lazy() if self.lazy else out


class _Lists(Held):
    """A mapping from names to columns."""

    def column(self, position: int) -> Any:
        return list(self.data.values())[position]

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        items = list(self.data.items())
        return dict(items[i] for i in kept) | added.to_pydict()


class _Rows(Held):
    """A list of mappings, in which a name that a row lacks is null."""

    def __init__(self, data: Sequence[Mapping[Any, Any]]) -> None:
        self.labels = list({label: None for row in data for label in row})
        super().__init__(data, self.labels)

    def column(self, position: int) -> Any:
        return [row.get(self.labels[position]) for row in self.data]

    def extended(self, kept: list[int], added: pa.Table) -> Any:
        labels = {self.labels[i] for i in kept}
        return [
            {label: value for label, value in row.items() if label in labels} | keys
            for row, keys in zip(self.data, added.to_pylist(), strict=True)
        ]


class Stream(Frame):
    """Batches that come once."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.names = self._names()

    def _names(self) -> list[str]:
        return list(self.reader.schema.names)

    @cached_property
    def reader(self) -> pa.RecordBatchReader:
        is_reader = isinstance(self.data, pa.RecordBatchReader)
        return self.data if is_reader else pa.RecordBatchReader.from_stream(self.data)

    def read(self, positions: Sequence[int], keys: Container[int] = ()) -> pa.RecordBatchReader:
        schema = pa.schema([self.reader.schema[i] for i in positions])
        batches = (batch.select(list(positions)) for batch in self.reader)
        return pa.RecordBatchReader.from_batches(schema, batches)

    def read_all(self) -> pa.RecordBatchReader:
        return self.reader

    def rereader(
        self, positions: Sequence[int], keys: Container[int] = ()
    ) -> Callable[[], pa.RecordBatchReader]:
        reader = self.read(positions)
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
            file.flush()
            spool = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return lambda: pa.ipc.open_stream(spool)

    def extended(
        self, kept: list[int], resolve: Callable[[pa.RecordBatchReader], pa.RecordBatchReader]
    ) -> Any:
        """What `resolve` makes of the batches, as the caller's kind of stream. That starts with the
        columns `kept`."""
        return resolve(self.reader)


class _DuckDB(Stream):
    # Arrow has no such types, and DuckDB gives it something else, but text holds them.
    _OWN_TYPES = re.compile(r"\b(BIT|U?HUGEINT|BIGNUM|VARINT|UUID|TIME WITH TIME ZONE)\b")

    def _names(self) -> list[str]:
        return list(self.data.columns)

    def extended(
        self, kept: list[int], resolve: Callable[[pa.RecordBatchReader], pa.RecordBatchReader]
    ) -> Any:
        declared = [str(kind) for kind in self.data.types]
        carried = ["VARCHAR" if self._OWN_TYPES.search(kind) else kind for kind in declared]
        # The query runs once, since a second run may order its rows in another way.
        source = _cast_relation(self.data, self.names, carried)
        dimkey_resolved = resolve(pa.RecordBatchReader.from_stream(source)).read_all()
        names = dimkey_resolved.column_names
        dimkey_resolved = dimkey_resolved.rename_columns([f"c{i}" for i in range(len(names))])
        # DuckDB finds that variable by name, and `query` is the only way to the same connection.
        out = self.data.query("dimkey_input", "FROM dimkey_resolved")
        self.data.query("dimkey_input", "DROP VIEW dimkey_input")
        kinds = [declared[i] for i in kept] + [str(kind) for kind in out.types[len(kept) :]]
        return _cast_relation(out, names, kinds)


def _cast_relation(relation: Any, names: list[str], kinds: list[str]) -> Any:
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    columns = enumerate(zip(quoted, kinds, strict=True), 1)
    return relation.project(", ".join(f"#{i}::{kind} AS {name}" for i, (name, kind) in columns))


class _Parquet(Frame):
    def __init__(self, path: Path) -> None:
        self.files = ParquetSource(path)
        self.names = self.files.schema.names
        self.source = path.name

    def read(self, positions: Sequence[int], keys: Container[int] = ()) -> pa.RecordBatchReader:
        return self.files.read(positions)


def open_frame(data: object) -> Frame:
    if isinstance(data, str | os.PathLike):
        return _Parquet(Path(data))
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _Arrow(data, data.schema.names)
    if _is(data, "pandas", "DataFrame"):
        return _Pandas(data)
    if _is(data, "polars", "DataFrame") or _is(data, "polars", "LazyFrame"):
        return _Polars(data)
    if _is(data, "duckdb", "DuckDBPyRelation"):
        return _DuckDB(data)
    if isinstance(data, Mapping):
        return _Lists(data, data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return _Rows(data)
    if hasattr(data, "__arrow_c_stream__") and not _is_series(data):
        return Stream(data)
    raise InvalidInput(
        f"{type(data).__name__} is not a table; give an Arrow, pandas, Polars or DuckDB one, "
        "a dict of columns, a list of dicts, or the path of Parquet"
    )


def _is_series(data: object) -> bool:
    series = _is(data, "pandas", "Series") or _is(data, "polars", "Series")
    return series or isinstance(data, pa.ChunkedArray)


def to_column(data: Any, name: str, is_key: bool = True) -> pa.ChunkedArray:
    if isinstance(data, str | bytes | Mapping | set | frozenset):
        raise InvalidInput(f"{name} is a {type(data).__name__}, not a column; give a list or array")
    try:
        if _is(data, "polars", "Series"):
            data = _from_polars(data)
        elif hasattr(data, "dtype"):  # NumPy and pandas.
            data = data.tolist() if data.dtype == "O" else pa.array(data, from_pandas=True)
        if hasattr(data, "__arrow_c_array__"):
            data = pa.array(data)
        elif not hasattr(data, "__arrow_c_stream__"):
            data = from_objects(data if isinstance(data, list) else list(data), name, is_key)
        if isinstance(data, pa.ChunkedArray):
            return data
        return pa.chunked_array([data] if isinstance(data, pa.Array) else data)
    except (pa.ArrowException, TypeError) as error:
        raise InvalidInput(f"column {name!r}: {error}") from None


def _from_polars(series: Any) -> Any:
    if str(series.dtype) == "Object":
        return series.to_list()
    if str(series.dtype) in ("Int128", "UInt128"):  # Arrow has no such type.
        series = series.cast(str)
    # In Polars 1, a series' own stream mislabels times and categories. Views stay views.
    return series.to_arrow(compat_level=sys.modules["polars"].CompatLevel.newest())


def to_columns(data: Any, name: str) -> list[pa.ChunkedArray]:
    """One column, the columns of a table, or a list of tuples turned into columns."""
    if isinstance(data, list) and data and all(isinstance(row, tuple) for row in data):
        if len(set(map(len, data))) > 1:
            raise InvalidInput(f"the tuples of {name} differ in length")
        return [to_column(list(part), name) for part in zip(*data, strict=True)]
    if _is(data, "pandas", "DataFrame"):  # Without its index.
        return [to_column(column, name) for _, column in data.items()]
    is_table = hasattr(data, "__arrow_c_stream__") and not _is_series(data)
    if is_table or isinstance(data, Mapping) or _is(data, "polars", "LazyFrame"):
        frame = open_frame(data)
        every = range(len(frame.names))
        return list(frame.read(every, every).read_all().columns)
    return [to_column(data, name)]


def table_of(columns: list[pa.ChunkedArray], names: list[str]) -> pa.Table:
    for column, name in zip(columns, names, strict=True):
        if len(column) != len(columns[0]):
            raise InvalidInput(
                f"{name} has {len(column)} rows, but {names[0]} has {len(columns[0])}"
            )
    return pa.Table.from_arrays(columns, names)


def lasting_metadata(schema: pa.Schema) -> dict[bytes, bytes]:
    """Without the lists of columns that Spark and Avro would believe over the columns."""
    stale = (b"org.apache.spark.", b"parquet.avro.schema", b"avro.schema")
    return {key: text for key, text in (schema.metadata or {}).items() if not key.startswith(stale)}
