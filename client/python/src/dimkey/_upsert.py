"""Rows into a dimension, as one stream that ends with its commit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from dimkey import _wire
from dimkey._columns import Sent, encode, narrowed, positions_of
from dimkey._connection import Connection
from dimkey._errors import InvalidInput
from dimkey._frames import Frame
from dimkey._tables import from_messages
from dimkey.v1 import load_pb2, service_pb2
from dimkey.v1.column_pb2 import RowNumbers
from dimkey.v1.load_pb2 import Batch, UpsertStreamRequest, UpsertStreamResponse
from dimkey.v1.watermark_pb2 import Watermark


@dataclass(frozen=True)
class Report:
    """What a load did, or for a dry run would do."""

    load_id: str
    revision: int
    counts: load_pb2.LoadCounts
    """rows, inserted, new_versions, overwritten, unchanged, deleted, restatements and so on."""
    references: dict[str, load_pb2.ReferenceCount]
    """For a fact load: misses and inferred, by the reference's column."""
    repeated: bool
    """The load id had been committed with this input, and this is the first answer."""
    dry_run: bool
    notes: list[str]
    samples: pa.Table = field(repr=False)
    """For a dry run: member, outcome and detail of a few changes."""
    rejects: pa.Table = field(repr=False)
    """row (from 1) and cause of each row that `max_rejects` let the load leave out."""

    @classmethod
    def of(
        cls, report: load_pb2.LoadReport, replies: list[UpsertStreamResponse] | None = None
    ) -> Self:
        return cls(
            report.load.id,
            report.load.revision,
            report.load.counts,
            {count.column: count for count in report.load.references},
            report.repeated,
            report.dry_run,
            list(report.notes),
            from_messages(load_pb2.SampleChange, [report.samples]),
            from_messages(load_pb2.Reject, [reply.rejects for reply in replies or ()]),
        )


def upsert(
    connection: Connection,
    options: load_pb2.UpsertOptions,
    frame: Frame,
    watermark: Watermark | None = None,
) -> Report:
    sent = _choose_columns(connection, options, frame.names)
    reread = frame.rereader(*positions_of(sent))

    def steps() -> Iterator[bytes]:
        yield UpsertStreamRequest(options=options).SerializeToString()
        reader, rows = reread(), 0
        for batch in encode(reader.schema, reader, narrowed(sent), connection.tuning.batch_rows):
            numbers = Batch(rows=RowNumbers(first=rows + 1)).SerializeToString()
            columns = _wire.repeated(Batch.COLUMNS_FIELD_NUMBER, batch.columns)
            yield b"".join(_wire.field(UpsertStreamRequest.BATCH_FIELD_NUMBER, [numbers, *columns]))
            rows += len(batch.rows)
        commit = load_pb2.UpsertCommit(rows=rows, watermark=watermark)
        yield UpsertStreamRequest(commit=commit).SerializeToString()

    replies = connection.write("UpsertStream", steps, UpsertStreamResponse)
    return Report.of(replies[-1].report, replies)


def _choose_columns(
    connection: Connection, options: load_pb2.UpsertOptions, names: list[str]
) -> list[Sent]:
    """A column that the load does not use is not read, so it may be of any type. Its name still
    goes, for the server's notes and errors."""
    adopt = options.adopt
    exact = {options.sequence_column, adopt.surrogate_column} - {""}
    named = {options.time_column, options.op_column, adopt.from_column, adopt.to_column} - {""}
    if missing := (exact | named) - set(names):
        raise InvalidInput(f"column {min(missing)!r} is missing; the input has {names}")
    request = service_pb2.GetSchemaRequest(dimension=options.dimension, columns=names)
    uses = connection.call("GetSchema", request, service_pb2.GetSchemaResponse).column_uses
    sent = []
    for i, (name, use) in enumerate(zip(names, uses, strict=True)):
        needed = use or name in named or name in exact
        is_key = use == service_pb2.COLUMN_USE_KEY or name in exact
        sent.append(Sent(i if needed else None, name, is_key))
    return sent
