"""Ten million facts with three references, one as of its time, to a file and to PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

from suite.harness import Bench, Store, Work, digest, dimkeyd, postgres, require, sync

SCHEMA = """
dimensions:
  - {name: customer, key: [{name: customer_id}], attributes: [{name: city}]}
  - {name: product, key: [{name: product_id, type: integer}]}
  - {name: day, calendar: {from: 2020-01-01, to: 2029-12-31}}
facts:
  - name: sales
    event_time: sold_at
    references:
      - {column: customer_key, dimension: customer, from: [customer_id]}
      - {column: product_key, dimension: product, from: [product_id]}
      - {column: day_key, dimension: day, from: [sold_at]}
"""
CUSTOMERS = 1_000_000
PRODUCTS = 50_000
COLUMNS = {
    "order_id": "bigint",
    "sold_at": "timestamp",
    "customer_id": "text",
    "product_id": "integer",
    "quantity": "integer",
    "amount": "numeric(10, 2)",
    "channel": "text",
}
# The peers read our export, so that the surrogate keys can be compared too.
TABLES = {
    "customer": "customer_key bigint, customer_id text, valid_from timestamp, valid_to timestamp",
    "product": "product_key bigint, product_id integer",
    "day": "day_key bigint, date date",
}
KEYS = "coalesce(customer_key, -1), coalesce(product_key, -1), coalesce(day_key, -1)"
JOINS = """
    LEFT JOIN customer c ON c.customer_id = s.customer_id
      AND s.sold_at >= c.valid_from AND s.sold_at < c.valid_to
    LEFT JOIN product p ON p.product_id = s.product_id
    LEFT JOIN day d ON d.date = s.sold_at::date"""


def customer_id(number: str) -> str:
    return f"printf('%016x', hash({number}))"


@contextmanager
def shop(bench: Bench) -> Iterator[tuple[Store, Path, Path]]:
    """A server, the facts, and a directory with a file for each of TABLES."""
    sales = bench.csv(
        f"sales-{bench.scale}.csv",
        f"""SELECT 10000000 + i AS order_id,
              TIMESTAMP '2024-01-01' + to_seconds(hash(i, 1) % 31536000) AS sold_at,
              {customer_id(f"(hash(i, 2) % {CUSTOMERS * 101 // 100})::bigint")} AS customer_id,
              700000 + hash(i, 3) % {PRODUCTS} AS product_id, 1 + i % 9 AS quantity,
              (hash(i, 4) % 100000 / 100)::decimal(10, 2) AS amount, 'online' AS channel
            FROM range({bench.rows(10_000_000)}) t(i)""",
    )
    with bench.scratch() as scratch, dimkeyd(scratch / "data", SCHEMA) as store:
        products = f"SELECT 700000 + i AS product_id FROM range({PRODUCTS}) t(i)"
        store("upsert", "product", bench.csv("products.csv", products))
        # Every fifth customer has a second version from July.
        for step, dated in ((1, []), (5, ["--at", "2024-07-01"])):
            rows = f"SELECT {customer_id('i')} AS customer_id, {step} AS city"
            rows += f" FROM range(0, {CUSTOMERS}, {step}) t(i)"
            store("upsert", "customer", bench.csv(f"customers-{step}.csv", rows), *dated)
        for name, columns in TABLES.items():
            store("export", name, "--out", scratch / "export.csv")
            names = ", ".join(column.split()[0] for column in columns.split(", "))
            rows = f"SELECT {names} FROM read_csv('{scratch}/export.csv', all_varchar = true)"
            duckdb.execute(f"COPY ({rows} WHERE {name}_key <> '-1') TO '{scratch}/{name}.csv'")
        yield store, sales, scratch


def polars_load(sales: Path, scratch: Path, out: Path) -> Work:
    times = {"valid_from": pl.Datetime, "valid_to": pl.Datetime}
    customers = pl.read_csv(scratch / "customer.csv", schema_overrides=times).lazy()
    products = pl.read_csv(scratch / "product.csv").lazy()
    days = pl.read_csv(scratch / "day.csv", try_parse_dates=True).lazy()
    text = dict.fromkeys(COLUMNS, pl.String) | {"product_id": pl.Int64}
    keys = ["customer_key", "product_key", "day_key"]

    def load(_: int) -> None:
        time = pl.col("sold_at").str.to_datetime("%Y-%m-%d %H:%M:%S", cache=False)
        valid = pl.col("time").is_between("valid_from", "valid_to", closed="left")
        (
            pl.scan_csv(sales, schema=text)
            .with_columns(time=time)
            .join(customers, "customer_id", "left")
            .filter(valid.fill_null(True))
            .join(products, "product_id", "left")
            .with_columns(date=pl.col("time").dt.date())
            .join(days, "date", "left")
            .select(*COLUMNS, pl.col(keys).fill_null(-1))
            .sink_csv(out, maintain_order=False, sync_on_close="data")
        )

    return load


def to_file(bench: Bench) -> None:
    with shop(bench) as (store, sales, scratch):
        duck = duckdb.connect(config={"preserve_insertion_order": False})
        for name, columns in TABLES.items():
            duck.execute(
                f"CREATE TABLE {name} ({columns}); COPY {name} FROM '{scratch}/{name}.csv'"
            )
        # It takes the file for a small one, and would build its hash table on the facts.
        duck.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        # Passing text through is quicker for it than parsing and printing.
        types = dict.fromkeys(COLUMNS, "text") | {"product_id": "integer"}
        source = f"read_csv('{sales}', header = true, auto_detect = false, columns = {types})"

        # With the range in the join's condition it takes several times as long. No member here has
        # a gap in time, so a filter after the join gives the same rows.
        query = f"""SELECT s.* EXCLUDE (t), {KEYS}
            FROM (SELECT *, sold_at::timestamp AS t FROM {source}) s
            LEFT JOIN customer c USING (customer_id) LEFT JOIN product USING (product_id)
            LEFT JOIN day ON date = t::date
            WHERE c.customer_key IS NULL OR (t >= valid_from AND t < valid_to)"""

        def duck_load(_: int) -> None:
            duck.execute(f"COPY ({query}) TO '{scratch}/DuckDB'")
            sync(scratch / "DuckDB")

        sides: dict[str, Work] = {
            "dimkey": lambda _: store("load", "sales", sales, "--out", scratch / "dimkey"),
            "DuckDB": duck_load,
            "Polars": polars_load(sales, scratch, scratch / "Polars"),
        }
        seconds = bench.race(sides, lambda name: (scratch / name).unlink(missing_ok=True))
        require(len({digest(scratch / name) for name in sides}) == 1, "the facts differ")
        bench.report("10 M facts, CSV to CSV", "s", seconds, 2)


def to_postgres(bench: Bench) -> None:
    with shop(bench) as (store, sales, scratch), postgres() as sql:
        own = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
        for name, columns in TABLES.items():
            sql(f"CREATE TABLE {name} ({columns})")
            sql(f"\\copy {name} FROM {scratch}/{name}.csv CSV HEADER")
        keys = ", ".join(f"{name}_key bigint" for name in TABLES)
        sql(f"CREATE TABLE dimkey ({own}, {keys}); CREATE TABLE PostgreSQL (LIKE dimkey)")
        sql("VACUUM ANALYZE")
        os.chmod(bench.directory, 0o755)  # The server reads the file itself, which is quicker.
        staged = f"""BEGIN; CREATE UNLOGGED TABLE s ({own});
            COPY s FROM '{sales}' (FORMAT csv, HEADER, FREEZE); ANALYZE s;
            INSERT INTO PostgreSQL SELECT s.*, {KEYS} FROM s {JOINS};
            DROP TABLE s; COMMIT"""
        load = ["load", "sales", sales, "--out", sql.url, "--out-table", "dimkey"]
        sides: dict[str, Work] = {
            "dimkey": lambda _: store(*load),
            "PostgreSQL": lambda _: sql(staged),
        }
        seconds = bench.race(sides, lambda name: sql(f"TRUNCATE {name}; CHECKPOINT"))
        sums = {sql(f"SELECT count(*), sum(hashtext(t::text)) FROM {name} t") for name in sides}
        require(len(sums) == 1, "the facts differ")
        bench.report("10 M facts into PostgreSQL", "s", seconds, 2)
