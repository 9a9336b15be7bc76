"""The programs in examples/. The Spark job is in test_spark.py."""

import json
import subprocess
import sys

import pyarrow.parquet as pq
from support import ROOT, SALES_GARBAGE, SALES_KEYS, SHOP, garbage_counts, read_csv, run, wait_until

import dimkey

EXAMPLES = ROOT / "examples"


def test_parquet_load(sales, tmp_path):
    pq.write_table(read_csv(SHOP / "customers.csv"), tmp_path / "customers.parquet")
    pq.write_table(sales, tmp_path / "sales.parquet")
    with dimkey.serve(SHOP / "schema.yaml") as client:
        client.upsert("product", read_csv(SHOP / "products.csv"))
        for _ in range(2):
            script = EXAMPLES / "python/parquet_load.py"
            output = run(sys.executable, script, client.address, tmp_path, "2024-03-11")
            assert output.startswith("customers: 3 new, 0 gone\ncustomer_key: 3 of 7 unknown\n")
        assert garbage_counts(client) == SALES_GARBAGE
    facts = pq.read_table(tmp_path / "fact_sales.parquet")
    assert (
        len(
            facts.join(
                pq.read_table(tmp_path / "dim_customer.parquet").select([0]),
                "customer_key",
                join_type="inner",
            )
        )
        == 7
    )


def test_the_garbage_follower_resumes(shop, tmp_path):
    cursor = tmp_path / "cursor"
    command = [sys.executable, EXAMPLES / "python/follow_garbage.py", shop.address, cursor]

    def follow(expected, saved):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
            try:
                assert json.loads(follower.stdout.readline())["value"] == expected[0]
                shop.lookup("customer", expected[1:])
                assert json.loads(follower.stdout.readline())["value"] == expected[1]
                wait_until(lambda: cursor.exists() and cursor.read_text().endswith(f":{saved}"))
            finally:
                follower.kill()

    shop.lookup("customer", ["before"])
    follow(["before", "during"], 2)
    shop.lookup("customer", ["between"])
    follow(["between", "again"], 4)


def test_the_java_loader(shop):
    header, *rows = (SHOP / "sales.csv").read_text().replace(",", "\t").splitlines()
    text = "\n".join([header, *rows * 1500]) + "\n"
    output = run(EXAMPLES / "java/run.sh", shop.address, "sales", "java", input=text)
    keys = zip(*SALES_KEYS.values(), strict=True)
    lines = ["\t".join([row, *map(str, each)]) for row, each in zip(rows, keys, strict=True)]
    assert output.splitlines() == ["\t".join([header, *SALES_KEYS]), *lines * 1500]
    assert garbage_counts(shop) == {key: count * 1500 for key, count in SALES_GARBAGE.items()}
    assert shop.loads("sales")["references"].to_pylist()[0][0]["misses"] == 3 * 1500
