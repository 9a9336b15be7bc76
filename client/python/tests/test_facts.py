"""resolve gives back the caller's kind of frame."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import SALES_GARBAGE, SALES_KEYS, SHOP, garbage_counts, records

import dimkey

KINDS = {
    "table": (lambda t: t, pa.table),
    "batch": (lambda t: t.to_batches()[0], pa.table),
    "stream": (lambda t: t.to_reader(2), pa.table),
    "pandas": (lambda t: t.to_pandas(), pa.table),
    "polars": (pl.DataFrame, pa.table),
    "lazy": (pl.LazyFrame, lambda f: pa.table(f.collect())),
    "duckdb": (duckdb.from_arrow, pa.table),
    "dict": (lambda t: t.to_pydict(), pa.table),
    "rows": (lambda t: t.to_pylist(), pa.Table.from_pylist),
}


def test_each_kind_comes_back_with_keys(shop, sales):
    for make, back in KINDS.values():
        given = make(sales)
        facts = shop.resolve("sales", given, load_id="one")
        assert type(facts) is type(given)
        assert list(back(facts).to_pydict().items()) == list(
            (sales.to_pydict() | SALES_KEYS).items()
        )
        assert back(shop.resolve("sales", make(sales), dry_run=True)).num_rows == 7
    assert garbage_counts(shop) == SALES_GARBAGE
    [load] = shop.loads("sales").to_pylist()
    assert (load["id"], load["kind"], load["counts"]["rows"]) == ("one", "facts", 7)
    assert [each["misses"] for each in load["references"]] == [3, 1, 0]


def test_no_rows(shop, sales):
    for name, (make, back) in KINDS.items():
        empty = sales.to_batches()[0][:0] if name == "batch" else make(sales[:0])
        facts = back(shop.resolve("sales", empty))
        assert facts.num_rows == 0
        assert name == "rows" or facts.column_names == [*sales.column_names, *SALES_KEYS]


def test_names_are_matched_and_dropped_as_the_schema_says(shop, sales):
    shop.apply(yaml=(SHOP / "schema.yaml").read_text() + "    source_columns: drop\n")
    loose = sales.rename_columns(["Order ID", "SoldAt", "CUSTOMER-ID", "Sku", "quantity"])
    for make, back in KINDS.values():
        facts = back(shop.resolve("sales", make(loose)))
        assert facts.column_names == ["Order ID", "SoldAt", "quantity", *SALES_KEYS]
        assert facts.select(list(SALES_KEYS)).to_pydict() == SALES_KEYS


def test_pandas_keeps_its_index_and_what_arrow_cannot_hold(shop, sales):
    frame = sales.to_pandas().set_index("order_id").iloc[::-1]
    frame[5] = [object()] * 7
    before = frame.copy()
    facts = shop.resolve("sales", frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(facts.iloc[:, :5], before)
    assert facts["customer_key"].tolist() == SALES_KEYS["customer_key"][::-1]
    assert facts["customer_key"].dtype == "int64"
    facts.loc["1001", "customer_key"] = 0


def test_duckdb_keeps_its_types_and_connection(shop):
    database = duckdb.connect()
    source = database.sql(
        f"""select *, uuid() as "odd ""name", 5::hugeint as h, 'b'::enum('a', 'b') as e,
            '101'::bit as bits, ['12:00:00+02'::timetz] as clocks, 1 as twice, 'x' as twice
            from '{SHOP / "sales.csv"}'"""
    )
    facts = shop.resolve("sales", source)
    other = shop.resolve("sales", source.limit(1))
    assert facts.types[:12] == source.types
    text = "#7::text, #8::text, #9::text, #10::text, #11, #12"
    assert facts.project(text).fetchall() == source.project(text).fetchall()
    assert database.sql("show tables").fetchall() == []
    database.sql("create table loaded as from facts")
    keys = database.sql("select customer_key from loaded").fetchall()
    assert [key for (key,) in keys] == SALES_KEYS["customer_key"]
    assert len(other) == 1


def test_a_stream_is_read_only_as_far_as_needed(shop, sales):
    given = []
    batches = (given.append(1) or sales.to_batches()[0] for _ in range(1000))
    facts = shop.resolve("sales", pa.RecordBatchReader.from_batches(sales.schema, batches))
    assert facts.read_next_batch()["customer_key"].to_pylist() == [1, 4, -2]
    assert len(given) == 2
    assert len(shop.loads("sales")) == 0


def test_reasons_and_records(shop, sales):
    facts = shop.resolve("sales", sales, reasons=True, source="till 4")
    expected = [None, None, None, "unknown", None, "unknown", "null"]
    assert facts["customer_key_reason"].to_pylist() == expected
    logged = sorted((r["row"], r["fact_id"], r["source"], r["reference"]) for r in records(shop))
    assert logged[:2] == [
        (4, [b"1004"], "till 4", "customer_key"),
        (5, [b"1005"], "till 4", "product_key"),
    ]


def test_inferred_members_are_counted_apart(shop, sales, tmp_path):
    schema = shop.schema()
    schema.dimensions[0].on_unknown = "ON_UNKNOWN_INFER"
    shop.apply(schema)
    count = shop.load("sales", sales, tmp_path / "out").references["customer_key"]
    assert (count.misses, count.inferred, count.made_members) == (1, 2, True)


def test_errors(shop, sales):
    with pytest.raises(dimkey.NotFound, match="the schema has sales"):
        shop.resolve("sale", sales)
    with pytest.raises(dimkey.InvalidInput, match=r'sku is missing; the input has "order_id"'):
        shop.resolve("sales", sales.drop_columns("sku"))
    with pytest.raises(dimkey.InvalidInput, match="could both be sku"):
        shop.resolve("sales", sales.append_column("SKU", sales["sku"]))
    with pytest.raises(dimkey.InvalidInput, match="customer_key already"):
        shop.resolve("sales", shop.resolve("sales", sales, load_id="a"))
    with pytest.raises(dimkey.InvalidInput, match="is not a table"):
        shop.resolve("sales", sales["sku"])
    with pytest.raises(dimkey.Refused, match="other input"):
        shop.resolve("sales", sales[1:], load_id="a")
    with pytest.raises(dimkey.Refused, match="customer_key is -1 in 3 of 7 facts"):
        shop.resolve("sales", sales, max_unknown=42)
    assert len(shop.loads("sales")) == 1
    assert len(shop.resolve("sales", sales[:4], max_unknown=25)) == 4
