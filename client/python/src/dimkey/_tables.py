"""The server's tables and messages as Arrow."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, chain
from operator import attrgetter, itemgetter, methodcaller
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from dimkey._errors import InvalidInput
from dimkey._parquet import ParquetOutput
from dimkey.v1 import export_pb2, schema_pb2
from dimkey.v1.column_pb2 import Column

Types = Mapping[str, pa.DataType]

_TIME = pa.timestamp("us", "UTC")
# A decimal is declared without a precision, so only text holds every one.
_VALUE_TYPES = {
    schema_pb2.VALUE_TYPE_INTEGER: pa.int64(),
    schema_pb2.VALUE_TYPE_BOOLEAN: pa.bool_(),
    schema_pb2.VALUE_TYPE_DATE: pa.date32(),
    schema_pb2.VALUE_TYPE_TIMESTAMP: _TIME,
}
_FIELD_TYPES = {
    FieldDescriptor.TYPE_BOOL: pa.bool_(),
    FieldDescriptor.TYPE_BYTES: pa.binary(),
    FieldDescriptor.TYPE_DOUBLE: pa.float64(),
    FieldDescriptor.TYPE_STRING: pa.string(),
}


def from_table(table: export_pb2.Table, types: Types | None) -> pa.RecordBatch:
    names = [column.name for column in table.columns]
    if strangers := set(types or ()) - set(names):
        raise InvalidInput(f"types names {sorted(strangers)}, but the columns are {names}")
    columns = []
    for column, declared in zip(table.columns, table.types, strict=True):
        kind = (types or {}).get(column.name, _VALUE_TYPES.get(declared, pa.string()))
        text = _text(column)
        try:
            columns.append(pc.if_else(pc.equal(text, ""), None, text).cast(kind))
        except pa.ArrowInvalid as error:
            # An attribute keeps the values that it had before its type changed.
            raise InvalidInput(
                f"column {column.name!r} does not fit {kind}: {error}; "
                f"types={{{column.name!r}: pyarrow.string()}} gives it as it is stored"
            ) from None
    return pa.RecordBatch.from_arrays(columns, names)


def _text(column: Column) -> pa.StringArray:
    offsets = column.offsets
    if not offsets:
        return pa.array(list(column.strings), pa.string())
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(column.data)]
    text = pa.Array.from_buffers(pa.string(), len(offsets) // 4 - 1, buffers)
    text.validate(full=True)
    return text


@cache
def short_names(enum: Any) -> dict[int, str]:
    """As the command writes them: MISS_REASON_TOO_EARLY is too_early."""
    prefix = re.sub("(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    return {value.number: value.name.removeprefix(prefix).lower() for value in enum.values}


def enum_value(enum: Any, name: str | None, argument: str) -> Any:
    numbers = {text: number for number, text in short_names(enum.DESCRIPTOR).items() if number}
    if name is not None and name not in numbers:
        raise InvalidInput(f"{argument} is one of {', '.join(numbers)}, not {name!r}")
    return None if name is None else numbers[name]


def from_messages(kind: type[Message], pages: Iterable[Sequence[Message]]) -> pa.Table:
    """A row for each message and a column for each field, as the proto names them."""
    schema = _batch_of([], kind.DESCRIPTOR).schema
    return pa.Table.from_batches((_batch_of(page[:], kind.DESCRIPTOR) for page in pages), schema)


def _batch_of(rows: Sequence[Message], kind: Any) -> pa.RecordBatch:
    return pa.record_batch({field.name: _column_of(rows, field) for field in kind.fields})


def _is_list(field: Any) -> bool:
    # The first came with Protobuf 6, and the second went with 7.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


# A report may have millions of rows, so no Python code runs for each.
def _column_of(rows: Sequence[Message], field: Any) -> pa.Array:
    values = list(map(attrgetter(field.name), rows))
    if _is_list(field):
        offsets = pa.array(accumulate(map(len, values), initial=0), pa.int32())
        items = chain.from_iterable(map(itemgetter(slice(None)), values))
        return pa.ListArray.from_arrays(offsets, _array_of(list(items), field))
    if not field.has_presence:
        return _array_of(values, field)
    present = pa.array(list(map(methodcaller("HasField", field.name), rows)), pa.bool_())
    return pc.if_else(present, _array_of(values, field), None)


def _array_of(values: list[Any], field: Any) -> pa.Array:
    if field.enum_type is not None:
        names = short_names(field.enum_type)
        return pa.array(list(map(names.get, values, map(str, values))), pa.string())
    if field.message_type is None:
        return pa.array(values, _FIELD_TYPES.get(field.type, pa.int64()))
    inner = _batch_of(values, field.message_type)
    if field.message_type.full_name != "google.protobuf.Timestamp":
        return inner.to_struct_array()
    seconds, nanos = inner.columns
    return pc.add(pc.multiply(seconds, 1_000_000), pc.divide(nanos, 1000)).cast(_TIME)


class Export:
    """One committed state of a dimension, as an Arrow stream that can be read once.

    `revision` is what to give as `since` next time, and is valid in the store `store_id`.
    """

    def __init__(
        self, replies: Generator[export_pb2.ExportResponse, None, None], types: Types | None
    ) -> None:
        first = next(replies)
        self.revision: int = first.revision
        self.store_id: str = first.store_id
        head = from_table(first.table, types)
        self.schema: pa.Schema = head.schema
        batches = chain([head], (from_table(reply.table, types) for reply in replies))
        self._reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        self._started = False

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # A second reader would otherwise take the dimension for empty.
        if self._started:
            raise InvalidInput("this export has been read; export again, or keep read_all()")
        self._started = True
        yield from self._reader

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(self, self.schema)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Holds only a part of the rows at a time. The file appears when it is whole."""
        with ParquetOutput(Path(path), self.schema) as file:
            for batch in self:
                file.write(batch)
            file.sync()
            file.commit()
