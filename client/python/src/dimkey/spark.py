"""Fact loads spread over a Spark cluster. Each executor needs this package, and is a client."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.types import LongType, StringType, StructField, StructType

from dimkey import _facts
from dimkey._client import DateOrder, EpochUnit, connect, time_format
from dimkey._connection import StorePin, load_info
from dimkey._errors import InvalidInput, NotFound
from dimkey._upsert import Report
from dimkey.v1.lookup_pb2 import BatchInfo, ResolveRequest

__all__ = ["commit", "resolve"]


def resolve(
    frame: DataFrame,
    fact: str,
    address: str | None = None,
    *,
    load_id: str | None = None,
    source: str = "",
    reasons: bool = False,
    partitions: int | None = None,
    shuffle: bool = True,
    date_order: DateOrder | None = None,
    epoch_unit: EpochUnit | None = None,
    **connection: Any,
) -> DataFrame:
    """`frame` with a column of surrogate keys for each of the fact's references.

    The server logs a batch's misses once, however often that batch comes. But Spark promises
    neither the order of rows nor their partition from one attempt or evaluation to the next. So the
    rows are first shuffled into `partitions` (spark.sql.shuffle.partitions) and sorted, both by the
    values that are sent, which makes the batches depend on those values alone.

    `shuffle=False` saves that, and is right only for a frame that gives the same rows in the same
    places every time, such as a scan of files that do not change. `connection` goes to
    `dimkey.connect`, on the driver and on each executor.
    """
    if frame.isStreaming:
        raise InvalidInput("resolve a stream in foreachBatch, with a load_id for each batch")
    if partitions is not None and not shuffle:
        raise InvalidInput("partitions needs shuffle=True")
    names = frame.columns
    with connect(address, **connection) as client:
        plan = _facts.plan_fact(client._connection, fact, names)
        store_id = client.status().store_id
    added = [StructField(field.name, LongType(), False) for field in plan.key_fields]
    if reasons:
        plan.check_reasons_fit(names)
        added += [StructField(field.name, StringType()) for field in plan.reason_fields]
    fields = [frame.schema[i] for i in plan.kept] + added

    # By position, since names may repeat or have dots.
    rows = frame.toDF(*(f"c{i}" for i in range(len(names))))
    if shuffle:
        sent = [_exactly(rows, f"c{column.position}") for column in plan.sent]
        count = partitions or _shuffle_partitions(frame)
        rows = rows.repartition(count, *sent).sortWithinPartitions(*sent)
    # A task's own partition id changes with what follows, such as a coalesce or a union.
    rows = rows.withColumn("part", sql.spark_partition_id())
    request = ResolveRequest(
        fact=fact,
        batch=BatchInfo(load=load_info(load_id, source)),
        time_format=time_format(date_order, epoch_unit),
    )
    task = _Task(client.address, connection, store_id, plan, request.SerializeToString(), reasons)
    schema = StructType(
        [StructField(f"c{i}", f.dataType, f.nullable, f.metadata) for i, f in enumerate(fields)]
    )
    return rows.mapInArrow(task, schema).toDF(*(field.name for field in fields))


def _exactly(rows: DataFrame, name: str) -> Column:
    """Under a collation, texts that differ could tie."""
    is_text = isinstance(rows.schema[name].dataType, StringType)
    return rows[name].cast("binary") if is_text else rows[name]


def _shuffle_partitions(frame: DataFrame) -> int:
    setting = frame.sparkSession.conf.get("spark.sql.shuffle.partitions") or ""
    return int(setting) if setting.isdecimal() else 200  # Some platforms have "auto".


@dataclass(frozen=True)
class _Task:
    address: str
    connection: dict[str, Any]
    store_id: str
    plan: _facts.FactPlan
    request: bytes
    reasons: bool

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rest = (batch for batch in batches if len(batch) > 0)
        first = next(rest, None)
        if first is None:
            return
        with connect(self.address, **self.connection) as client:
            client._connection.reached = True  # By the driver, so a restart is worth waiting for.
            request = ResolveRequest.FromString(self.request)
            load = _facts.FactLoad(client._connection, self.plan, request, repeatable=False)
            load.pin = StorePin(self.store_id)
            schema = load.output_schema(first.schema, self.reasons)
            part = first["part"][0].as_py()
            for answer in load.answers(first.schema, chain([first], rest), part=part):
                for batch in load.output(answer, schema, self.reasons).to_batches():
                    yield batch.rename_columns([f"c{i}" for i in range(batch.num_columns)])


def commit(
    facts: DataFrame,
    fact: str,
    address: str | None = None,
    *,
    load_id: str,
    source: str = "",
    max_unknown: float | None = None,
    **connection: Any,
) -> Report:
    """Counts the rows and misses of resolved `facts`, and writes the load's audit record.

    Give it the facts as read back from where they were written, or Spark resolves them again.
    """
    with connect(address, **connection) as client:
        declared = {each.name: each.references for each in client.schema().facts}
        if fact not in declared:
            raise NotFound(f"there is no fact {fact!r}; the schema has {', '.join(declared)}")
        references = [(each.column, each.dimension) for each in declared[fact]]
        misses = (sql.count_if(sql.col(f"`{column}`") == -1) for column, _ in references)
        [[rows, *missed]] = facts.agg(sql.count("*"), *misses).collect()
        audit = _facts.start_audit(fact, load_info(load_id, source), references)
        audit.counts.rows = rows
        for count, number in zip(audit.references, missed, strict=True):
            count.misses = number
        audit.input_digest = str(rows).encode()
        return Report.of(_facts.commit_audit(client._connection, audit, max_unknown))
