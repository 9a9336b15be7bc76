"""Loads a snapshot of the customers, then the day's sales, from Parquet to Parquet.

usage: parquet_load.py HOST:PORT DIRECTORY DAY

It reads customers.parquet and sales.parquet. The load ids make it safe to run a day again.
"""

import sys
from pathlib import Path

import dimkey

address, day = sys.argv[1], sys.argv[3]
files = Path(sys.argv[2])

with dimkey.connect(address) as client:
    report = client.upsert(
        "customer", files / "customers.parquet", snapshot=True, at=day, load_id=day
    )
    print(f"customers: {report.counts.inserted} new, {report.counts.deleted} gone")

    report = client.load(
        "sales",
        files / "sales.parquet",
        files / "fact_sales.parquet",
        unknown_out=files / "to_fix.parquet",
        load_id=day,
    )
    for column, count in report.references.items():
        print(f"{column}: {count.misses} of {report.counts.rows} unknown")

    # After the facts, which may have made members.
    client.export("customer").to_parquet(files / "dim_customer.parquet")
