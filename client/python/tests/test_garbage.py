"""The garbage report, and watermarks."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from support import records

import dimkey
from dimkey.v1.watermark_pb2 import Watermark


def values(report):
    return report["value"].to_pylist()


def test_the_report_is_a_table_with_filters(shop, sales):
    empty = shop.garbage()
    shop.resolve("sales", sales, source="till", load_id="first")
    between = datetime.now(UTC)
    shop.lookup("customer", ["c18"])
    report = shop.garbage()
    assert (len(empty), empty.schema) == (0, report.schema)
    assert report["last_seen"].type == pa.timestamp("us", "UTC")
    [worst] = shop.garbage(limit=1).select(["value", "count", "status", "sample_rows"]).to_pylist()
    assert worst == {"value": "C99", "count": 2, "status": "open", "sample_rows": [4, 6]}
    assert values(shop.garbage("product")) == ["TEA-l"]
    for only_sales in ({"source": "till"}, {"load_id": "first"}, {"until": between}):
        assert sorted(values(shop.garbage(**only_sales))) == ["", "C99", "TEA-l"]
    assert "C18" in shop.garbage(since=between, hints=True)["hint"][0].as_py()
    assert sum(len(page.records) for page in shop.read_garbage(fact="sales")) == 4
    assert records(shop)[-1]["event_time"] is None
    with pytest.raises(dimkey.InvalidInput, match="with a time zone"):
        shop.garbage(since=datetime(2024, 1, 1))


def test_statuses(shop, sales):
    shop.resolve("sales", sales)
    shop.lookup("customer", [b"\xff"])
    shop.upsert("customer", {"customer_id": ["C99"]}, partial=True)
    shop.resolve("sales", [sales.to_pylist()[4] | {"sku": "TEA-1"}])
    assert shop.dismiss("customer", None) == shop.dismiss("customer", [b"\xff"]) == 1
    assert values(shop.garbage(status="resolved")) == ["C99"]
    assert values(shop.garbage(status="corrected")) == ["TEA-l"]
    assert len(shop.garbage(status=["dismissed", "resolved"])) == 3
    shop.dismiss("customer", None, reopen=True)
    assert values(shop.garbage(status="open")) == [""]


def test_a_watermark_commits_with_its_load(shop, sales, tmp_path):
    assert shop.watermark("product", "erp") is shop.report("product", "a") is None
    mark = Watermark(target="product", source="erp", value="7", follows=0, memo_id=1, memo_parts=1)
    shop.put_memo(mark, 0, b"ties")
    shop.upsert("product", {"sku": ["N"]}, partial=True, watermark=mark, load_id="a")
    assert shop.report("product", "a").counts.inserted == 1
    assert shop.get_memo(shop.watermark("product", "erp"), 0) == b"ties"
    with pytest.raises(dimkey.Refused, match="moved the watermark"):
        shop.upsert("product", {"sku": ["M"]}, partial=True, watermark=mark)
    shop.load("sales", sales, tmp_path / "out", watermark=Watermark(source="till", value="1007"))
    assert shop.watermark("sales", "till").value == "1007"
