"""Parquet in and out."""

import sys
import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SALES_GARBAGE, SALES_KEYS, SHOP, garbage_counts, run

import dimkey

OTHERS = [
    (1, pa.int8()),
    (2**64 - 1, pa.uint64()),
    (1.5, pa.float32()),
    (Decimal("1.10"), pa.decimal128(7, 2)),
    (1, pa.timestamp("ns", "Europe/Oslo")),
    (1, pa.timestamp("ms")),
    (date(2024, 1, 1), pa.date32()),
    (time(1), pa.time64("us")),
    (timedelta(1), pa.duration("us")),
    (b"\xff", pa.binary(1)),
    ("a", pa.large_string()),
    ("a", pa.string_view()),
    ("a", pa.dictionary(pa.int32(), pa.string())),
    ([{"a": 1}], pa.list_(pa.struct([("a", pa.int16())]))),
    ([("k", 1)], pa.map_(pa.string(), pa.int32())),
    (uuid.UUID(int=1).bytes, pa.uuid()),
    (None, pa.null()),
]


def test_every_other_column_keeps_its_type(shop, sales, tmp_path):
    for i, (value, kind) in enumerate(OTHERS):
        sales = sales.append_column(f"x.{i}", pa.array([value, None] * 3 + [value], kind))
    source, out, unknown = (tmp_path / name for name in ("in", "out", "unknown"))
    pq.write_table(sales, source, row_group_size=2)
    for repeated in (False, True):
        report = shop.load("sales", source, out, unknown_out=unknown, load_id="a")
        assert (report.repeated, report.counts.rows) == (repeated, 7)
        assert report.references["customer_key"].misses == 3
        facts, given = pq.read_table(out), pq.read_table(source)
        assert facts.drop_columns(list(SALES_KEYS)).schema == given.schema
        assert facts.to_pydict() == given.to_pydict() | SALES_KEYS
        missed = pq.read_table(unknown)
        assert missed.select(facts.column_names).to_pylist() == facts[3:].to_pylist()
        assert missed["product_key_reason"].to_pylist() == [None, "unknown", None, None]
    assert garbage_counts(shop) == SALES_GARBAGE
    assert set(shop.garbage()["source"].to_pylist()) == {"in"}


def test_frames_go_to_parquet(shop, sales, tmp_path):
    out = tmp_path / "out"
    frame = sales.to_pandas().astype({"quantity": "Int32", "sku": "category"}).set_index("order_id")
    shop.load("sales", frame, out)
    pd.testing.assert_frame_equal(pd.read_parquet(out), frame.assign(**SALES_KEYS))
    frame = pl.DataFrame(sales).cast({"sku": pl.Categorical}).with_columns(x=pl.concat_list("sku"))
    shop.load("sales", frame, out, unknown_out=tmp_path / "unknown")
    assert pl.read_parquet(out).drop(list(SALES_KEYS)).equals(frame)
    assert pl.read_parquet(tmp_path / "unknown").select(frame.columns).equals(frame[3:])


def test_a_failed_load_leaves_the_old_file(shop, sales, tmp_path):
    out = tmp_path / "out"
    out.write_text("old")
    with pytest.raises(dimkey.Refused, match="max_unknown"):
        shop.load("sales", sales, out, unknown_out=tmp_path / "unknown", max_unknown=1)
    with pytest.raises(dimkey.InvalidInput, match="would be written over"):
        shop.load("sales", out, out)
    with pytest.raises(dimkey.InvalidInput, match="would be written over or into"):
        shop.load("sales", tmp_path, out)
    with pytest.raises(dimkey.InvalidInput, match="is not Parquet"):
        shop.load("sales", SHOP / "sales.csv", out)
    with pytest.raises(FileNotFoundError):
        shop.load("sales", tmp_path / "none", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_directory_as_spark_writes_it(shop, tmp_path):
    source = tmp_path / "products"
    for name in ("sku=007", "sku=a%2Fb"):
        (source / name).mkdir(parents=True)
        pq.write_table(pa.table({"title": ["t"], "price": [1]}), source / name / "part-0.parquet")
    (source / "_SUCCESS").touch()
    assert shop.upsert("product", source).counts.inserted == 2
    assert shop.lookup("product", ["007", "a/b", "7"]).to_pylist() == [4, 5, -1]

    pq.write_table(pa.table({"title": ["t"], "cost": [1]}), source / name / "part-1.parquet")
    with pytest.raises(dimkey.InvalidInput, match="differ in cost: int64, price: int64"):
        shop.upsert("product", source, snapshot=True)
    (source / "_delta_log").mkdir()
    with pytest.raises(dimkey.InvalidInput, match="Delta table"):
        shop.upsert("product", source)


def test_int96_holds_instants(shop, tmp_path):
    shop.apply(yaml=(SHOP / "schema.yaml").read_text().replace("UTC", "Asia/Tokyo"))
    late, last = datetime(2024, 3, 1, 20, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    row = {"order_id": 1, "sold_at": late, "customer_id": "C17", "sku": "x"}
    table = pa.Table.from_pylist([{"nested": [{"n": 1, "until": last}], **row}])
    pq.write_table(table, tmp_path / "in", use_deprecated_int96_timestamps=True, store_schema=False)
    shop.load("sales", tmp_path / "in", tmp_path / "out")
    facts = pq.read_table(tmp_path / "out")
    assert facts["day_key"].to_pylist() == [20240302]
    assert facts.select(table.column_names).to_pylist() == table.to_pylist()


def test_a_damaged_file_commits_nothing(shop, tmp_path):
    path = tmp_path / "in"
    rows = pa.table({"sku": [f"sku-{i}" for i in range(100)]})
    pq.write_table(rows, path, row_group_size=10, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(b"sku-95", b"sku-xx"))
    with pytest.raises(dimkey.InvalidInput, match="in cannot be read"):
        shop.upsert("product", path, partial=True)
    assert shop.status().dimensions[1].members == 3


def test_a_dimension_goes_out_and_back_unchanged(shop, tmp_path):
    shop.export("customer", current=True).to_parquet(tmp_path / "out")
    table = pq.read_table(tmp_path / "out")
    assert table == shop.export("customer", current=True).read_all()
    pq.write_table(table[2:], tmp_path / "in")
    assert shop.upsert("customer", tmp_path / "in", snapshot=True).counts.unchanged == 3


def test_memory_does_not_grow_with_the_file(shop, tmp_path):
    """Two million rows in one row group, which are 400 MB in memory."""
    count = 2_000_000
    text = {"sold_at": "2024-03-09", "customer_id": "C17", "sku": "TEA-1", "note": "x" * 160}
    zeros = pa.repeat(pa.scalar(0, pa.int8()), count)
    columns = {name: pa.DictionaryArray.from_arrays(zeros, [value]) for name, value in text.items()}
    table = pa.table({"order_id": zeros, **columns})
    pq.write_table(table, tmp_path / "in", row_group_size=count, store_schema=False)
    script = (
        "import sys, dimkey, pyarrow\n"
        "report = dimkey.connect(sys.argv[1]).load('sales', 'in', 'out')\n"
        "print(report.counts.rows, pyarrow.default_memory_pool().max_memory())"
    )
    rows, peak = map(int, run(sys.executable, "-c", script, shop.address, cwd=tmp_path).split())
    assert rows == pq.read_metadata(tmp_path / "out").num_rows == count
    assert peak < 150e6
