"""Arrow batches as the API's columns.

The server knows a repeated batch by its bytes. So the same values must give the same batches and
the same bytes, however they were chunked, sliced or encoded, and whatever lies under their nulls.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dimkey import _wire
from dimkey._values import decode, to_text
from dimkey.v1.column_pb2 import Column

_BATCH_BYTES = 8 << 20


class Sent(NamedTuple):
    """A column of the input that goes to the server."""

    position: int | None
    """None sends only the name, over nulls."""
    name: str
    is_key: bool


def positions_of(sent: Sequence[Sent]) -> tuple[list[int], set[int]]:
    """The columns to read, and those of them that hold keys."""
    read = [(each.position, each.is_key) for each in sent if each.position is not None]
    return [position for position, _ in read], {position for position, is_key in read if is_key}


def narrowed(sent: Sequence[Sent]) -> list[Sent]:
    """For batches that have only the columns `positions_of(sent)`."""
    places = itertools.count()
    return [
        each if each.position is None else each._replace(position=next(places)) for each in sent
    ]


class Encoded(NamedTuple):
    first: int
    """How many rows came before."""
    rows: pa.Table
    columns: list[_wire.Pieces]


def encode(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], sent: Sequence[Sent], batch_rows: int
) -> Iterator[Encoded]:
    """Gives at least one batch, so that the server checks even an input without rows."""
    first = 0
    for window in _windows(schema, batches, batch_rows):
        arrays = [_wire_array(window, column) for column in sent]
        for start, count in _parts(arrays, 0, len(window)):
            columns = [
                _frame(array.slice(start, count), column.name)
                for array, column in zip(arrays, sent, strict=True)
            ]
            yield Encoded(first + start, window.slice(start, count), columns)
        first += len(window)


def whole_columns(keys: pa.Table) -> list[Column]:
    """For a call that cannot be split."""
    arrays = (_wire_array(keys, Sent(i, name, True)) for i, name in enumerate(keys.column_names))
    return [Column.FromString(b"".join(_frame(array, ""))) for array in arrays]


def _windows(schema: pa.Schema, batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    room, any_given = rows, False
    for batch in batches:
        at = 0
        while at < len(batch):
            held.append(batch.slice(at, room))
            at += len(held[-1])
            room -= len(held[-1])
            if room == 0:
                yield pa.Table.from_batches(held)
                held, room, any_given = [], rows, True
    if held or not any_given:
        yield pa.Table.from_batches(held, None if held else schema)


def _parts(arrays: list[pa.Array], start: int, count: int) -> Iterator[tuple[int, int]]:
    size = 8 * count * len(arrays)
    for array in arrays:
        if not _is_numbers(array.type):
            offsets = _offsets(array)
            size += offsets[start + count].as_py() - offsets[start].as_py()
    if size <= _BATCH_BYTES or count == 1:
        yield start, count
    else:
        yield from _parts(arrays, start, count // 2)
        yield from _parts(arrays, start + count // 2, count - count // 2)


def _is_numbers(kind: pa.DataType) -> bool:
    if types.is_timestamp(kind):
        return kind.tz is not None
    return bool(types.is_integer(kind) and kind != pa.uint64())


def _wire_array(window: pa.Table, column: Sent) -> pa.Array:
    """Integers, times with a zone, or else text in which null is empty."""
    if column.position is None or len(window) == 0:
        return pa.repeat("", len(window))
    chunks = [decode(chunk) for chunk in window.column(column.position).chunks]
    if not _is_numbers(chunks[0].type):
        chunks = [to_text(chunk, column.name, column.is_key) for chunk in chunks]
        chunks = [chunk.fill_null("") if chunk.null_count else chunk for chunk in chunks]
        if len(chunks) > 1:  # Together they may pass 2 GiB.
            chunks = [chunk.cast(pa.large_binary()) for chunk in chunks]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _offsets(text: pa.Array) -> pa.Array:
    large = types.is_large_string(text.type) or types.is_large_binary(text.type)
    kind = pa.int64() if large else pa.int32()
    return pa.Array.from_buffers(kind, len(text) + 1, [None, text.buffers()[1]], offset=text.offset)


def _bytes_of(numbers: pa.Array) -> memoryview:
    width = numbers.type.byte_width
    return memoryview(numbers.buffers()[1].slice(numbers.offset * width, len(numbers) * width))


def _frame(array: pa.Array, name: str) -> _wire.Pieces:
    head = Column(name=name)
    if len(array) == 0:
        return [head.SerializeToString()]
    if _is_numbers(array.type):
        if types.is_timestamp(array.type):
            head = Column(name=name, unit=f"EPOCH_UNIT_{array.type.unit.upper()}")
        numbers = array.cast(pa.int64())
        if numbers.null_count:
            bitmap = memoryview(numbers.buffers()[0])[numbers.offset // 8 :][: len(array) // 8 + 2]
            bits = int.from_bytes(bitmap, "little") >> numbers.offset % 8
            head.validity = (bits & (1 << len(array)) - 1).to_bytes((len(array) + 7) // 8, "little")
            numbers = numbers.fill_null(0)
        body = _wire.field(Column.INTEGERS_FIELD_NUMBER, [_bytes_of(numbers)])
    else:
        offsets = _offsets(array)
        begin, end = offsets[0].as_py(), offsets[-1].as_py()
        from_zero = pc.subtract(offsets, offsets[0]).cast(pa.int32())
        data = memoryview(array.buffers()[2] or b"")[begin:end]
        body = _wire.field(Column.OFFSETS_FIELD_NUMBER, [_bytes_of(from_zero)])
        body += _wire.field(Column.DATA_FIELD_NUMBER, [data])
    return [head.SerializeToString(), *body]
