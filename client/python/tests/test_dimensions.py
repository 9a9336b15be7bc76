"""Upserts, exports and the calls around them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import SHOP, run

import dimkey
from dimkey.v1 import service_pb2


def customers(ids, city="Oslo"):
    return pa.Table.from_pylist(
        [{"customer_id": id_, "name": "N", "city": city, "joined": date(2020, 1, 2)} for id_ in ids]
    )


def test_a_snapshot_and_its_guard(shop):
    report = shop.upsert("customer", customers(["C18", "C20"]), snapshot=True, dry_run=True)
    assert (report.dry_run, report.counts.deleted, report.counts.inserted) == (True, 2, 1)
    assert "C20" in report.samples["member"].to_pylist()
    with pytest.raises(dimkey.Refused, match="snapshot is empty"):
        shop.upsert("customer", customers(["C18"])[:0], snapshot=True)
    with pytest.raises(dimkey.InvalidInput, match="need snapshot=True"):
        shop.upsert("customer", customers(["C18"]), scope={"city": "Oslo"})
    rows = customers(["C20"], "Bergen")
    options = {"at": "2024-06-01", "undated": "after", "scope": {"city": "Bergen"}}
    assert shop.upsert("customer", rows, snapshot=True, **options).counts.deleted == 1
    assert shop.lookup("customer", ["C17", "C18", "C20"]).to_pylist() == [-1, 2, 5]


def test_rejects_have_their_rows_across_batches(shop):
    rows = customers(["A", "B", "C", "D", None, "F"])
    with pytest.raises(dimkey.InvalidInput, match="5: key customer_id is null"):
        shop.upsert("customer", rows)
    report = shop.upsert("customer", rows, max_rejects=50, load_id="x")
    assert report.rejects.to_pylist() == [{"row": 5, "cause": "key customer_id is null"}]
    again = shop.upsert("customer", pl.DataFrame(rows), max_rejects=50, load_id="x")
    assert (again.repeated, again.counts.inserted, again.revision) == (True, 5, report.revision)


def test_a_source_that_fails_changes_nothing(shop):
    def batches():
        yield from customers("ABCDEFG").to_batches()
        raise ZeroDivisionError("upstream")

    with pytest.raises(ZeroDivisionError, match="upstream"):
        shop.upsert("customer", pa.RecordBatchReader.from_batches(customers("A").schema, batches()))
    with pytest.raises(dimkey.InvalidInput, match="lost digits"):
        shop.upsert("customer", {"customer_id": [1.0, 2, 3, 4, 5, 1e17]}, partial=True)
    assert shop.status().dimensions[0].members == 3


def test_columns_that_are_not_used_may_be_anything(shop):
    frame = pd.DataFrame({"SKU": ["N"], "title": "t", "price": 1e20, "extra": [object()]})
    assert "extra" in shop.upsert("product", frame).notes[0]
    rows = duckdb.sql("select 'M' sku, 't' title, 0::decimal(38, 9) price, [1] tags")
    assert "tags" in shop.upsert("product", rows).notes[0]
    assert shop.export("product").read_all()["price"].to_pylist()[-2:] == ["1e+20", "0"]
    shop.upsert("product", {"sku": [1, 2], "title": ["t", 1e30], "price": [Decimal("2.00"), 1]})
    assert shop.history("product", 1)["price"].to_pylist() == ["2.00"]
    with pytest.raises(dimkey.InvalidInput, match="'title' is list"):
        shop.upsert("product", {"sku": ["L"], "title": [[1]]}, partial=True)
    with pytest.raises(dimkey.InvalidInput, match=r'sku is missing; the input has "code"'):
        shop.upsert("product", {"code": ["L"]})


def test_a_change_feed_with_restatements_and_undo(shop):
    feed = pl.DataFrame(
        {
            "customer_id": ["C18", "C18", "C19"],
            "city": ["Bodø", "Alta", None],
            "ts": [datetime(2024, 5, 1, tzinfo=UTC)] * 3,
            "lsn": [2, 1, 3],
            "op": ["U", "U", "D"],
        }
    )
    roles = {"time_column": "ts", "sequence_column": "lsn", "op_column": "op"}
    report = shop.upsert("customer", feed, partial=True, **roles)
    assert shop.history("customer", "C18")["city"].to_pylist() == ["Tromsø", "Bodø"]
    restated = shop.restatements("customer", report.load_id)
    assert restated.select(["member", "old_key", "new_key"]).to_pylist() == [
        {"member": "C18", "old_key": 2, "new_key": 5},
        {"member": "C19", "old_key": 3, "new_key": -1},
    ]
    shop.undo("customer", report.load_id)
    shop.alias("customer", "c-19", "C19")
    assert shop.lookup("customer", ["C18", "c-19"]).to_pylist() == [2, 3]
    assert shop.loads("customer")["kind"].to_pylist()[:3] == ["alias", "undo", "upsert"]
    assert list(shop.verify("customer").problems) == []
    with pytest.raises(dimkey.InvalidInput, match="'when' is missing"):
        shop.upsert("customer", feed, time_column="when")


def test_export_is_a_typed_stream(shop):
    export = shop.export("customer")
    rows = duckdb.sql("select customer_key, joined, is_current from export where city = 'Oslo'")
    assert rows.fetchall() == [(1, date(2021, 5, 4), False)]
    with pytest.raises(dimkey.InvalidInput, match="has been read"):
        export.read_all()
    [row] = shop.history("customer", "C19").to_pylist()
    assert (row["valid_to"], row["version"]) == (datetime(9999, 12, 31, tzinfo=UTC), 1)
    assert pl.DataFrame(shop.export("customer", current=True))["customer_id"].null_count() == 2
    assert len(shop.export("customer", since=export.revision).read_all()) == 0
    assert len(shop.export("day").read_all()) == 7305 + 1
    prices = shop.export("product", types={"price": pa.decimal128(6, 2)}).read_all()["price"]
    assert prices.to_pylist() == [None, Decimal("4.50"), Decimal(12), Decimal("39.90")]
    with pytest.raises(dimkey.InvalidInput, match="'price' does not fit int64"):
        shop.export("product", types={"price": pa.int64()})
    with pytest.raises(dimkey.OutOfRange):
        shop.export("customer", since=99)
    with pytest.raises(dimkey.NotFound):
        shop.history("customer", "nobody")


def test_an_export_can_be_adopted(shop):
    table = shop.export("customer").read_all()
    with dimkey.serve(SHOP / "schema.yaml") as other:
        other.adopt(
            "customer", table[2:], "customer_key", from_column="valid_from", to_column="valid_to"
        )
        keys = other.lookup("customer", ["C17", "C17"], at=["2024-01-01", "2024-04-01"])
        assert keys.to_pylist() == [1, 4]


def test_follow_gives_each_commit(shop):
    changes = shop.follow("customer", since=shop.export("customer").revision)
    assert len(next(changes).rows) == 0
    report = shop.upsert("customer", customers(["C20"]))
    change = next(changes)
    assert (change.revision, change.complete) == (report.revision, True)
    assert change.rows["customer_id"].to_pylist() == ["C20"]


def test_the_server_reads_schemas(shop, tmp_path):
    path = tmp_path / "s.yaml"
    path.write_text("dimensions:\n  - name: a\n    kee: []\n")
    with pytest.raises(dimkey.InvalidInput, match=r's.yaml line 3: unknown field "kee"'):
        shop.apply(path)
    path.write_text("")
    with pytest.raises(dimkey.InvalidInput, match="is empty"):
        shop.apply(path)
    text = (SHOP / "schema.yaml").read_text()
    assert shop.apply(yaml=text) == []
    assert len(shop.apply(yaml=text.replace("UTC", "Europe/Oslo"), dry_run=True)) == 1
    assert shop.schema().time_zone == "UTC"


def test_serve_keeps_a_store_and_reports_a_failed_start(tmp_path):
    with dimkey.serve(SHOP / "schema.yaml", data=tmp_path) as client:
        client.upsert("customer", customers(["A"]))
        with pytest.raises(dimkey.Unavailable, match="did not start"), dimkey.serve(data=tmp_path):
            pass
    assert run("dimkey", "--data", tmp_path, "lookup", "customer", "A") == "1\n"
    with pytest.raises(dimkey.Unavailable, match="cannot find"), dimkey.serve(program="no-such"):
        pass


def test_every_call_of_the_service_has_a_method():
    source = "".join(path.read_text() for path in SHOP.parents[1].glob("client/python/src/*/*.py"))
    methods = service_pb2.DESCRIPTOR.services_by_name["DimkeyService"].methods_by_name
    # Each of these two has a twin that does the same.
    assert {name for name in methods if f'"{name}"' not in source} == {"ResolveStream", "Upsert"}
