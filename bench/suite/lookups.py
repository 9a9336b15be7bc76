"""Lookups from C++, beside Redis and an in-process join, and the memory that they take."""

import json

import duckdb

from suite.harness import Bench, require, run


def beside_redis(bench: Bench, members: int, label: str) -> None:
    with bench.scratch() as scratch:
        figures = json.loads(run("dimkey_bench", "lookup", members, bench.rounds, scratch))
        bench.report(f"lookups, {label} members", "M keys/s", figures["rate"], 10)
        if label != "1 M":
            bench.report(f"index memory, {label} members", "bytes a member", figures["bytes"], 1)
            return
        for name in ("median", "p99"):
            bench.report(f"a batch of 100 keys, {name}", "µs", figures[name], 1)

        duck = duckdb.connect(config={"preserve_insertion_order": False})
        for table in ("members", "keys"):
            columns = "columns = {id: 'VARCHAR', sk: 'BIGINT'}"
            duck.execute(f"CREATE TABLE {table} AS FROM read_csv('{scratch}/{table}', {columns})")
        joined = "FROM keys k LEFT JOIN members m USING (id)"
        wrong = duck.sql(f"SELECT count(*) {joined} WHERE k.sk <> coalesce(m.sk, -1)").fetchall()[0]
        require(wrong == (0,), "DuckDB gives other keys")
        query = f"SELECT coalesce(m.sk, -1) {joined}"
        seconds = bench.race({"DuckDB": lambda _: duck.sql(query).to_arrow_table()})["DuckDB"]
        rates = {"dimkey": figures["rate"]["dimkey"], "DuckDB": figures["keys"] / seconds / 1e6}
        bench.report("lookups, 1 M members, against a join", "M keys/s", rates, 1.5)


def million(bench: Bench) -> None:
    beside_redis(bench, bench.rows(1_000_000), "1 M")


def ten_million(bench: Bench) -> None:
    beside_redis(bench, bench.rows(10_000_000), "10 M")
