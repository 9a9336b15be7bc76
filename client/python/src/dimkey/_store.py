"""The calls that carry no rows to the server: the schema, exports, garbage and upkeep."""

import datetime
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from dimkey._connection import Connection, StorePin, load_info, user_name
from dimkey._credentials import File
from dimkey._errors import InvalidInput
from dimkey._tables import Export, Types, enum_value, from_messages, from_table
from dimkey._upsert import Report
from dimkey._values import scalar_text
from dimkey.v1 import (
    admin_pb2,
    export_pb2,
    garbage_pb2,
    load_pb2,
    schema_pb2,
    service_pb2,
    watermark_pb2,
)
from dimkey.v1.watermark_pb2 import Watermark

Time = str | datetime.date
"""Text that the server reads, a date or a datetime. One without a zone is in the schema's."""


def time_text(at: object) -> str:
    text = scalar_text(at)
    if at is not None and not text:  # The server would take it for now.
        raise InvalidInput(f"{at!r} is not a time")
    return text


def _parts(key: object) -> list[str]:
    return [scalar_text(part) for part in (key if isinstance(key, tuple | list) else [key])]


@dataclass(frozen=True)
class Changes:
    """Rows of a dimension to merge on their surrogate key."""

    rows: pa.RecordBatch
    revision: int
    complete: bool
    """These are the last rows of `revision`, which can now be given as `since`."""
    store_id: str


@dataclass(frozen=True)
class GarbagePage:
    records: pa.Table
    cursor: str
    """Save it once `records` are dealt with, and give it to go on after them."""


class Store:
    """The part of `Client` that reads and manages the store. A composite key is a tuple."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call

    @property
    def address(self) -> str:
        return self._connection.address

    def close(self) -> None:
        self._connection.close()

    def apply(
        self,
        schema: File | schema_pb2.Schema | None = None,
        *,
        yaml: str | None = None,
        dry_run: bool = False,
    ) -> list[str]:
        """Replaces the schema with a YAML file, a message or `yaml` text, and lists the changes."""
        request = service_pb2.ApplySchemaRequest(dry_run=dry_run, user=user_name())
        if isinstance(schema, schema_pb2.Schema) and yaml is None:
            request.schema.CopyFrom(schema)
        elif isinstance(schema, str | os.PathLike) and yaml is None:
            request.yaml, request.yaml_name = Path(schema).read_bytes(), str(schema)
        elif schema is None and yaml is not None:
            request.yaml, request.yaml_name = yaml.encode(), "the schema"
        else:
            raise InvalidInput("give one schema: a file's path, a Schema message, or yaml=text")
        return list(
            self._call("ApplySchema", request, service_pb2.ApplySchemaResponse, True).changes
        )

    def schema(self) -> schema_pb2.Schema:
        request = service_pb2.GetSchemaRequest()
        return self._call("GetSchema", request, service_pb2.GetSchemaResponse).schema

    def export(
        self, dimension: str, *, current: bool = False, since: int = 0, types: Types | None = None
    ) -> Export:
        """The dimension table, or the rows that changed after the revision `since`.

        Columns have their declared types, but decimals are text. `types` casts columns by name.
        """
        request = export_pb2.ExportRequest(
            dimension=dimension, current=current, since_revision=since
        )
        return Export(self._connection.read("Export", request, export_pb2.ExportResponse), types)

    def follow(
        self, dimension: str, *, since: int = 0, store_id: str = "", types: Types | None = None
    ) -> Iterator[Changes]:
        """As `export`, and then each later commit's rows, for ever. After an outage, the rows of a
        revision that was not complete come again."""
        request = export_pb2.ExportRequest(dimension=dimension, since_revision=since, follow=True)
        pin = StorePin(store_id)

        def resume(reply: export_pb2.ExportResponse) -> None:
            pin.check(reply.store_id)
            if reply.complete:
                request.since_revision = reply.revision

        for reply in self._connection.read(
            "Export", request, export_pb2.ExportResponse, True, resume
        ):
            rows = from_table(reply.table, types)
            yield Changes(rows, reply.revision, reply.complete, reply.store_id)

    def history(self, dimension: str, key: object, *, types: Types | None = None) -> pa.Table:
        """A member's versions in order of time, with the columns of an export."""
        request = export_pb2.GetHistoryRequest(dimension=dimension, key=_parts(key))
        reply = self._call("GetHistory", request, export_pb2.GetHistoryResponse)
        return pa.table(from_table(reply.table, types))

    def garbage(
        self,
        dimension: str = "",
        *,
        limit: int = 0,
        status: str | Sequence[str] = (),
        source: str = "",
        load_id: str = "",
        since: datetime.datetime | None = None,
        until: datetime.datetime | None = None,
        hints: bool = False,
    ) -> pa.Table:
        """The values that did not resolve, most frequent first, as GarbageGroup describes them.

        `status` is open, resolved, corrected or dismissed. `since` and `until` go by when a miss
        was logged. `hints` says what each of the first 1,000 values may have meant.
        """
        if any(time is not None and time.utcoffset() is None for time in (since, until)):
            raise InvalidInput("since and until are datetimes with a time zone")
        statuses = [status] if isinstance(status, str) else status
        request = garbage_pb2.ReportGarbageRequest(
            dimension=dimension,
            limit=limit,
            source=source,
            load_id=load_id,
            statuses=[enum_value(garbage_pb2.GarbageStatus, each, "status") for each in statuses],
            hints=hints,
        )
        if since is not None:
            request.since.FromDatetime(since)
        if until is not None:
            request.until.FromDatetime(until)
        replies = self._connection.read("ReportGarbage", request, garbage_pb2.ReportGarbageResponse)
        return from_messages(garbage_pb2.GarbageGroup, (reply.groups for reply in replies))

    def dismiss(self, dimension: str, value: object, *, reopen: bool = False) -> int:
        """Marks a value, or the report's `raw_value`, as not worth fixing. Gives its misses."""
        parts = value if isinstance(value, tuple | list) else [value]
        raw = [part if isinstance(part, bytes) else scalar_text(part).encode() for part in parts]
        request = garbage_pb2.DismissGarbageRequest(dimension=dimension, value=raw, reopen=reopen)
        return self._call("DismissGarbage", request, garbage_pb2.DismissGarbageResponse).count

    def read_garbage(
        self,
        dimension: str = "",
        *,
        fact: str = "",
        cursor: str | None = None,
        follow: bool = False,
    ) -> Iterator[GarbagePage]:
        """The garbage log from `cursor` or its oldest record, as GarbageRecord describes it. With
        `follow`, it waits for more. No record is lost or repeated when the server restarts."""
        request = garbage_pb2.ReadGarbageRequest(dimension=dimension, fact=fact, follow=follow)
        if cursor is not None:
            store_id, _, offset = cursor.strip().rpartition(":")
            if not (store_id and offset.isdecimal() and len(offset) < 20):
                raise InvalidInput(f"{cursor!r} is not a cursor of the garbage log")
            request.store_id, request.cursor = store_id, int(offset)

        def resume(reply: garbage_pb2.ReadGarbageResponse) -> None:
            request.store_id, request.cursor = reply.store_id, reply.next_cursor

        kind = garbage_pb2.ReadGarbageResponse
        for reply in self._connection.read("ReadGarbage", request, kind, follow, resume):
            records = from_messages(garbage_pb2.GarbageRecord, [reply.records])
            yield GarbagePage(records, f"{reply.store_id}:{reply.next_cursor}")

    def alias(
        self, dimension: str, value: object, key: object, *, load_id: str | None = None
    ) -> Report:
        """Makes the spelling `value` resolve to the member `key`."""
        request = load_pb2.AddAliasRequest(
            dimension=dimension, value=_parts(value), key=_parts(key), load=load_info(load_id)
        )
        return Report.of(self._call("AddAlias", request, load_pb2.AddAliasResponse).report)

    def undo(self, dimension: str, upsert_id: str, *, load_id: str | None = None) -> Report:
        """Takes back the dimension's latest upsert, whose load id is `upsert_id`."""
        request = load_pb2.UndoRequest(
            dimension=dimension, load_id=upsert_id, load=load_info(load_id)
        )
        return Report.of(self._call("Undo", request, load_pb2.UndoResponse, True).report)

    def loads(self, target: str) -> pa.Table:
        """The audit records of a dimension or fact, newest first."""
        request = load_pb2.ListLoadsRequest(target=target)
        pages = self._pages("ListLoads", request, load_pb2.ListLoadsResponse)
        return from_messages(load_pb2.Load, (page.loads for page in pages))

    def report(self, target: str, load_id: str) -> Report | None:
        """What a load of a dimension or fact did, or None if that id is not committed."""
        request = load_pb2.GetLoadRequest(target=target, load_id=load_id)
        reply = self._call("GetLoad", request, load_pb2.GetLoadResponse)
        return Report.of(reply.report) if reply.HasField("report") else None

    def watermark(self, target: str, source: str, destination: str = "") -> Watermark | None:
        """The watermark that the latest load from `source` committed."""
        request = watermark_pb2.GetWatermarkRequest(
            target=target, source=source, destination=destination
        )
        reply = self._call("GetWatermark", request, watermark_pb2.GetWatermarkResponse)
        return next(iter(reply.watermarks), None)

    def put_memo(self, watermark: Watermark, part: int, data: bytes) -> None:
        """Stores a part of what a delta loader must remember, before it commits `watermark`."""
        request = watermark_pb2.PutMemoRequest(watermark=watermark, part=part, data=data)
        self._call("PutMemo", request, watermark_pb2.PutMemoResponse)

    def get_memo(self, watermark: Watermark, part: int) -> bytes:
        request = watermark_pb2.GetMemoRequest(watermark=watermark, part=part)
        return self._call("GetMemo", request, watermark_pb2.GetMemoResponse).data

    def restatements(self, dimension: str, load_id: str) -> pa.Table:
        """The ranges of time in which facts need another key because of that load."""
        request = load_pb2.ListRestatementsRequest(dimension=dimension, load_id=load_id)
        pages = self._pages("ListRestatements", request, load_pb2.ListRestatementsResponse)
        return from_messages(load_pb2.Restatement, (page.restatements for page in pages))

    def status(self) -> service_pb2.GetStatusResponse:
        return self._call(
            "GetStatus", service_pb2.GetStatusRequest(), service_pb2.GetStatusResponse
        )

    def verify(self, dimension: str) -> service_pb2.VerifyResponse:
        """Reads and checks the whole dimension. What is wrong is in `problems`."""
        request = service_pb2.VerifyRequest(dimension=dimension)
        return self._call("Verify", request, service_pb2.VerifyResponse, True)

    def backup(self, name: str, *, keep: int = 0) -> admin_pb2.Backup:
        """Adds a backup to the directory `name` below the server's --backup-dir. With `keep`, only
        that many of the latest stay."""
        request = admin_pb2.CreateBackupRequest(name=name, keep=keep)
        return self._call("CreateBackup", request, admin_pb2.CreateBackupResponse, True).backup

    def resume_keys(
        self, highest: Mapping[str, int] | None = None, *, gap: int | None = None
    ) -> admin_pb2.ResumeKeysResponse:
        """Lets a restored store issue keys again: above the warehouse's `highest` for a dimension,
        or else after skipping `gap`."""
        keys = [admin_pb2.DimensionKey(dimension=d, key=key) for d, key in (highest or {}).items()]
        request = admin_pb2.ResumeKeysRequest(highest=keys, gap=gap, load=load_info(None))
        return self._call("ResumeKeys", request, admin_pb2.ResumeKeysResponse)

    def _pages(self, method: str, request: Any, kind: Any) -> Iterator[Any]:
        while True:
            page = self._call(method, request, kind)
            yield page
            request.page_token = page.next_page_token
            if not request.page_token:
                return
