"""Lookups and fact loads: batches out, surrogate keys back."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dimkey import _wire
from dimkey._columns import Encoded, Sent, encode, narrowed
from dimkey._connection import Connection, StorePin
from dimkey._errors import InvalidInput, Refused
from dimkey._frames import Frame, lasting_metadata
from dimkey._parquet import ParquetOutput
from dimkey._tables import short_names
from dimkey.v1 import load_pb2, lookup_pb2, service_pb2
from dimkey.v1.column_pb2 import LoadInfo, RowNumbers
from dimkey.v1.lookup_pb2 import LookupRequest, LookupResponse, ResolveRequest, ResolveResponse

_UNKNOWN_KEY = -1


def _header(request: LookupRequest | ResolveRequest, first: int, part: int = 0) -> bytes:
    """Later fields are merged into earlier ones, so this is `request` with its batch's place."""
    batch = lookup_pb2.BatchInfo(number=part << 40 | first, rows=RowNumbers(first=first + 1))
    return request.SerializeToString() + type(request)(batch=batch).SerializeToString()


def look_up(
    connection: Connection, request: LookupRequest, table: pa.Table, timed: bool
) -> pa.Int64Array:
    """`table` has the key's parts, then the times if it is `timed`."""
    parts = table.num_columns - timed
    sent = [Sent(i, name, i < parts) for i, name in enumerate(table.column_names)]

    def requests() -> Iterator[tuple[bytes, tuple[int, int]]]:
        for batch in encode(table.schema, table.to_batches(), sent, connection.tuning.batch_rows):
            keys = _wire.repeated(LookupRequest.KEYS_FIELD_NUMBER, batch.columns[:parts])
            times = _wire.repeated(LookupRequest.TIMES_FIELD_NUMBER, batch.columns[parts:])
            body = b"".join([_header(request, batch.first), *keys, *times])
            yield body, (batch.first, len(batch.rows))

    pin = StorePin()
    whole = pa.allocate_buffer(len(table) * 8)
    for reply, (first, rows) in connection.pipeline("Lookup", requests()):
        [result], rest = _wire.cut(reply, LookupResponse.RESULT_FIELD_NUMBER)
        pin.check(LookupResponse.FromString(rest).store_id)
        packed, _ = _wire.read_resolved(result, rows)
        memoryview(whole).cast("B")[first * 8 : (first + rows) * 8] = packed
    return pa.Array.from_buffers(pa.int64(), len(table), [None, whole])


@dataclass(frozen=True)
class FactPlan:
    """How a fact's input is resolved, as the server matched its columns."""

    sent: list[Sent]
    kept: list[int]
    references: list[tuple[str, str]]
    """The column and the dimension of each."""

    @property
    def key_fields(self) -> list[pa.Field]:
        return [pa.field(column, pa.int64(), nullable=False) for column, _ in self.references]

    @property
    def reason_fields(self) -> list[pa.Field]:
        return [pa.field(f"{column}_reason", pa.string()) for column, _ in self.references]

    def check_reasons_fit(self, names: list[str]) -> None:
        for field in self.reason_fields:
            if field.name in names:
                raise InvalidInput(f"the input has a column {field.name}, which the load would add")


def plan_fact(connection: Connection, fact: str, names: list[str]) -> FactPlan:
    request = service_pb2.GetSchemaRequest(fact=fact, columns=names)
    reply = connection.call("GetSchema", request, service_pb2.GetSchemaResponse)
    uses = list(enumerate(reply.column_uses))
    [declared] = (each for each in reply.schema.facts if each.name == fact)
    return FactPlan(
        [Sent(i, names[i], use != service_pb2.COLUMN_USE_VALUE) for i, use in uses if use],
        [i for i, use in uses if use != service_pb2.COLUMN_USE_DROPPED_KEY],
        [(reference.column, reference.dimension) for reference in declared.references],
    )


@dataclass(frozen=True)
class Answer:
    """One batch of facts, and what the server said of them."""

    rows: pa.Table
    keys: list[pa.Int64Array]
    details: list[lookup_pb2.ResolvedKeys]

    def reasons(self) -> list[pa.Array]:
        """For each reference, why a row missed or reached a placeholder, or else null."""
        names = short_names(lookup_pb2.MissReason.DESCRIPTOR)
        columns = []
        for detail in self.details:
            column: list[str | None] = [None] * len(self.rows)
            for row, reason in zip(detail.miss_rows, detail.miss_reasons, strict=True):
                column[row] = names.get(reason, str(reason))
            columns.append(pa.array(column, pa.string()))
        return columns


class FactLoad:
    """One pass over a fact's input, which keeps the counts for the audit record."""

    def __init__(
        self, connection: Connection, plan: FactPlan, request: ResolveRequest, repeatable: bool
    ) -> None:
        """A load is `repeatable` if the caller chose its id, and may use that again."""
        self.plan = plan
        self.pin = StorePin()
        self._connection = connection
        self._request = request
        self._digest = hashlib.sha256() if repeatable else None
        self.audit = start_audit(request.fact, request.batch.load, plan.references)

    def answers(
        self,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        narrow: bool = False,
        part: int = 0,
    ) -> Iterator[Answer]:
        """`narrow` input has only the columns that are sent. Each `part` of a load numbers its
        batches apart."""
        sent = narrowed(self.plan.sent) if narrow else self.plan.sent
        encoded = encode(schema, batches, sent, self._connection.tuning.batch_rows)
        requests = ((self._body(batch, part), batch.rows) for batch in encoded)
        for reply, rows in self._connection.pipeline("Resolve", requests):
            results, rest = _wire.cut(reply, ResolveResponse.REFERENCES_FIELD_NUMBER)
            self.pin.check(ResolveResponse.FromString(rest).store_id)
            answer = Answer(rows, [], [])
            for result in results:
                packed, detail = _wire.read_resolved(result, len(rows))
                answer.keys.append(_wire.to_keys(packed))
                answer.details.append(detail)
            if [(each.column, each.dimension) for each in answer.details] != self.plan.references:
                raise Refused("the fact's references changed during the load; run it again")
            self._count(answer)
            yield answer

    def _body(self, batch: Encoded, part: int) -> bytes:
        columns = _wire.repeated(ResolveRequest.COLUMNS_FIELD_NUMBER, batch.columns)
        if self._digest is not None:
            for piece in columns:
                self._digest.update(piece)
        return b"".join([_header(self._request, batch.first, part), *columns])

    def _count(self, answer: Answer) -> None:
        self.audit.counts.rows += len(answer.rows)
        for count, keys, detail in zip(
            self.audit.references, answer.keys, answer.details, strict=True
        ):
            misses = pc.equal(keys, _UNKNOWN_KEY).true_count if detail.miss_rows else 0
            count.misses += misses
            count.inferred += len(detail.miss_rows) - misses
            count.made_members |= detail.made_members

    def finish(self, max_unknown: float | None) -> load_pb2.LoadReport:
        """Writes the audit record, unless too many facts missed or this is a dry run."""
        audit = self.audit
        if self._digest is not None:
            audit.input_digest = self._digest.digest()
        if self._request.dry_run:
            load = load_pb2.Load(
                target=audit.fact, counts=audit.counts, references=audit.references
            )
            check_unknown(audit, max_unknown)
            return load_pb2.LoadReport(load=load, dry_run=True)
        return commit_audit(self._connection, audit, max_unknown)

    def output_schema(self, schema: pa.Schema, reasons: bool) -> pa.Schema:
        fields = [schema[i] for i in self.plan.kept] + self.plan.key_fields
        return pa.schema(fields + self.plan.reason_fields * reasons, lasting_metadata(schema))

    def output(self, answer: Answer, schema: pa.Schema, reasons: bool) -> pa.Table:
        added = answer.keys + (answer.reasons() if reasons else [])
        return pa.Table.from_arrays(
            answer.rows.select(self.plan.kept).columns + added, schema=schema
        )


def start_audit(
    fact: str, load: LoadInfo, references: list[tuple[str, str]]
) -> load_pb2.CommitFactLoadRequest:
    counts = [load_pb2.ReferenceCount(column=c, dimension=d) for c, d in references]
    return load_pb2.CommitFactLoadRequest(fact=fact, load=load, references=counts)


def check_unknown(audit: load_pb2.CommitFactLoadRequest, max_unknown: float | None) -> None:
    rows = audit.counts.rows
    for count in audit.references:
        if max_unknown is not None and not count.misses * 100 <= max_unknown * rows:
            raise Refused(
                f"{count.column} is -1 in {count.misses} of {rows} facts, past max_unknown "
                f"{max_unknown}%; the garbage report shows the values"
            )


def commit_audit(
    connection: Connection, audit: load_pb2.CommitFactLoadRequest, max_unknown: float | None
) -> load_pb2.LoadReport:
    check_unknown(audit, max_unknown)
    return connection.call("CommitFactLoad", audit, load_pb2.CommitFactLoadResponse).report


def write_parquet(
    load: FactLoad, frame: Frame, out: Path, unknown_out: Path | None, max_unknown: float | None
) -> load_pb2.LoadReport:
    reader = frame.read_all()
    plan = load.plan
    schema = load.output_schema(reader.schema, reasons=False)
    unknown_schema = pa.schema(
        [*reader.schema, *plan.key_fields, *plan.reason_fields], schema.metadata
    )
    with ExitStack() as stack:
        files = [stack.enter_context(ParquetOutput(out, schema))]
        if unknown_out is not None:
            plan.check_reasons_fit(frame.names)
            files.append(stack.enter_context(ParquetOutput(unknown_out, unknown_schema)))
        for answer in load.answers(reader.schema, reader):
            files[0].write(load.output(answer, schema, reasons=False))
            if unknown_out is not None and any(detail.miss_rows for detail in answer.details):
                files[1].write(_with_a_miss(answer, unknown_schema))
        for file in files:
            file.sync()
        # The load id is checked before any file appears, and the facts appear last.
        report = load.finish(max_unknown)
        for file in reversed(files):
            file.commit()
    return report


def _with_a_miss(answer: Answer, schema: pa.Schema) -> pa.Table:
    missed = pa.repeat(False, len(answer.rows))
    for keys in answer.keys:
        missed = pc.or_(missed, pc.equal(keys, _UNKNOWN_KEY))
    table = pa.Table.from_arrays(
        answer.rows.columns + answer.keys + answer.reasons(), schema=schema
    )
    try:
        return table.filter(missed)
    except pa.ArrowNotImplementedError:  # Arrow cannot filter views.
        rows = [table.slice(row, 1) for row in pc.indices_nonzero(missed).to_pylist()]
        return pa.concat_tables([table.slice(0, 0), *rows]).combine_chunks()
