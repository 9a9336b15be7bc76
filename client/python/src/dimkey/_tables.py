"""The server's tables and messages as Arrow."""

import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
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
    FieldDescriptor.TYPE_ENUM: pa.string(),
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
    fields = kind.DESCRIPTOR.fields
    schema = pa.schema([(field.name, _type_of(field)) for field in fields])
    batches = (
        pa.record_batch(
            [[_value_of(row, field) for row in page] for field in fields], schema=schema
        )
        for page in pages
    )
    return pa.Table.from_batches(batches, schema)


@cache
def _is_list(field: Any) -> bool:
    # The first came with Protobuf 6, and the second went with 7.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


def _type_of(field: Any) -> pa.DataType:
    if field.message_type is None:
        kind = _FIELD_TYPES.get(field.type, pa.int64())
    elif field.message_type.full_name == "google.protobuf.Timestamp":
        kind = _TIME
    else:
        kind = pa.struct([(inner.name, _type_of(inner)) for inner in field.message_type.fields])
    return pa.list_(kind) if _is_list(field) else kind


def _value_of(message: Message, field: Any) -> object:
    value = getattr(message, field.name)
    if _is_list(field):
        return [_plain(item, field) for item in value]
    if field.has_presence and not message.HasField(field.name):
        return None
    return _plain(value, field)


def _plain(value: Any, field: Any) -> object:
    if field.enum_type is not None:
        return short_names(field.enum_type).get(value, str(value))
    if field.message_type is None:
        return value
    if field.message_type.full_name == "google.protobuf.Timestamp":
        return value.ToMicroseconds()
    return {inner.name: _value_of(value, inner) for inner in field.message_type.fields}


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
