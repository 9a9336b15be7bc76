"""Type 2 loads from CSV files, beside the same in SQL. Every side commits to disk."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from suite.harness import Bench, Postgres, Store, Work, digest, dimkeyd, postgres, require, warm

VALUES = "k text, city text, email text, segment text"
TABLE = f"(sk bigint, {VALUES}, valid_from timestamp, valid_to timestamp, is_current boolean)"
SCHEMA = """
dimensions:
  - {name: NAME, key: [{name: k}], attributes: [{name: city}, {name: email}, {name: segment}]}
"""
DIFFERS = "(d.city, d.email, d.segment) IS DISTINCT FROM (s.city, s.email, s.segment)"


def members(bench: Bench, name: str, numbers: str) -> Path:
    """Rows of 85 bytes with 32-byte keys, from a query of a member's number `n` and its `state`."""
    return bench.csv(
        f"{name}-{bench.scale}.csv",
        f"""SELECT md5(n::text) AS k, 'City ' || hash(n, state) % 90000 || '-' || state AS city,
              'person' || n || '@example.com' AS email, 'segment ' || n % 97 AS segment
            FROM ({numbers})""",
    )


def first_rows(bench: Bench, count: int) -> Path:
    return members(bench, f"first-{count}", f"SELECT i AS n, 0 AS state FROM range({count}) t(i)")


def insert_versions(source: str, time: str) -> str:
    return f"""INSERT INTO d SELECT (SELECT coalesce(max(sk), 0) FROM d) + row_number() OVER (),
        k, city, email, segment, {time}, '9999-12-31', true FROM {source}"""


def merge(source: str, snapshot: bool, row_id: str) -> str:
    """One join finds what has changed, and only those rows are written."""
    current = f"(SELECT {row_id} AS place, * FROM d WHERE is_current) d"
    return f"""
        CREATE TEMP TABLE changes AS SELECT d.place, s.*
          FROM {source} s {"FULL" if snapshot else "LEFT"} JOIN {current} ON d.k = s.k
          WHERE d.k IS NULL OR s.k IS NULL OR {DIFFERS};
        UPDATE d SET valid_to = now(), is_current = false FROM changes c WHERE d.{row_id} = c.place;
        {insert_versions("changes WHERE k IS NOT NULL", "now()")};
        DROP TABLE changes"""


@dataclass
class Sides:
    store: Store
    duck: duckdb.DuckDBPyConnection
    sql: Postgres
    scratch: Path
    name: str = "d0"

    def empty(self, side: str) -> None:
        if side == "dimkey":
            self.name += "0"
            self.store("apply", "-", stdin=SCHEMA.replace("NAME", self.name))
        else:
            execute = self.sql if side == "PostgreSQL" else self.duck.execute
            execute(f"DROP TABLE IF EXISTS d; CREATE TABLE d {TABLE}; CHECKPOINT")

    def csv(self, path: Path) -> str:
        columns = {column.split()[0]: "text" for column in VALUES.split(", ")}
        return f"read_csv('{path}', header = true, auto_detect = false, columns = {columns})"

    def load(
        self, path: Callable[[int], Path], flags: Callable[[int], Sequence[str]], first: bool
    ) -> dict[str, Work]:
        def statements(source: str, number: int, row_id: str) -> str:
            if first:
                return insert_versions(source, "'1900-01-01'")
            return merge(source, "--snapshot" in flags(number), row_id)

        def in_duckdb(number: int) -> None:
            self.duck.execute(
                f"BEGIN; {statements(self.csv(path(number)), number, 'rowid')}; COMMIT"
            )

        def in_postgres(number: int) -> None:
            self.sql(
                f"""BEGIN; CREATE TEMP TABLE staged ({VALUES});
                COPY staged FROM '{path(number)}' (FORMAT csv, HEADER); ANALYZE staged (k);
                {statements("staged", number, "ctid")}; COMMIT"""
            )

        return {
            "dimkey": lambda number: self.store("upsert", self.name, path(number), *flags(number)),
            "DuckDB": in_duckdb,
            "PostgreSQL": in_postgres,
        }

    def prepare(self, path: Path, flags: Sequence[str]) -> None:
        for name, work in self.load(lambda _: path, lambda _: flags, first=True).items():
            self.empty(name)
            work(0)
        self.duck.execute("CHECKPOINT")
        self.sql("CREATE INDEX ON d (k) WHERE is_current; CREATE INDEX ON d (sk); VACUUM ANALYZE d")

    def keep_warm(self, side: str) -> None:
        if side == "dimkey":
            for file in self.scratch.glob("data/dimensions/*.sst"):
                warm(file)

    def compare(self) -> None:
        columns = "k, city, email, segment, is_current::boolean"
        files = [self.scratch / f"{name}.csv" for name in ("dimkey", "DuckDB", "PostgreSQL")]
        self.store("export", self.name, "--out", files[0])
        unknown = (
            "INSERT INTO d VALUES (-1, NULL, 'Unknown', 'Unknown', 'Unknown', NULL, NULL, true)"
        )
        self.duck.execute(f"{unknown}; COPY d TO '{files[1]}'")
        self.sql(f"{unknown};\n\\copy d TO {files[2]} CSV HEADER")
        require(len({digest(file, columns) for file in files}) == 1, "the dimensions differ")


@contextmanager
def all_sides(bench: Bench) -> Iterator[Sides]:
    os.chmod(bench.directory, 0o755)  # PostgreSQL reads the files itself, which is quicker.
    with (
        bench.scratch() as scratch,
        dimkeyd(scratch / "data") as store,
        duckdb.connect(scratch / "duck.db", config={"preserve_insertion_order": False}) as duck,
        postgres() as sql,
    ):
        sides = Sides(store, duck, sql, scratch)
        yield sides
        sides.compare()


def first_load(bench: Bench) -> None:
    path = first_rows(bench, bench.rows(4_000_000))
    with all_sides(bench) as sides:
        seconds = bench.race(sides.load(lambda _: path, lambda _: [], first=True), sides.empty)
    bench.report("first load of 4 M rows", "s", seconds, 1)


def changes(bench: Bench) -> None:
    size, rows = bench.rows(4_000_000), bench.rows(180_000)
    # Each night has other members, scattered through the dimension and in no order.
    files = [
        members(
            bench,
            f"changes-{night}",
            f"""SELECT CASE WHEN i % 10 = 0 THEN {size + night * rows} + i
                  ELSE i * {size // rows} + {night % (size // rows)} END AS n,
                  CASE WHEN i % 10 IN (1, 2) THEN {night + 1} ELSE 0 END AS state
                FROM range({rows}) t(i) ORDER BY hash(i)""",
        )
        for night in range(bench.rounds)
    ]
    with all_sides(bench) as sides:
        sides.prepare(first_rows(bench, size), [])
        loads = sides.load(files.__getitem__, lambda _: [], first=False)
        seconds = bench.race(loads, sides.keep_warm)
    bench.report("180,000 rows into 4 M members", "s", seconds, 2)


def snapshot_files(bench: Bench, size: int, nights: int) -> list[Path]:
    """From one night to the next, 5% change, 1% are new and 1% are gone."""
    return [
        members(
            bench,
            f"snapshot-{size}-{night}",
            f"""SELECT CASE WHEN i % 100 >= {100 - night} THEN {size} + i ELSE i END AS n,
                  CASE WHEN i % 100 < {5 * night} THEN 1 ELSE 0 END AS state
                FROM range({size}) t(i)""",
        )
        for night in range(nights + 1)
    ]


def snapshot(bench: Bench) -> None:
    first, *files = snapshot_files(bench, bench.rows(1_000_000), bench.rounds)
    with all_sides(bench) as sides:
        sides.prepare(first, ["--snapshot", "--at", "2024-01-01"])
        loads = sides.load(
            files.__getitem__, lambda n: ["--snapshot", "--at", f"2024-02-{n + 1:02}"], first=False
        )
        seconds = bench.race(loads, sides.keep_warm)
        counts = json.loads(sides.store("loads", sides.name, "--json").splitlines()[-1])["counts"]
        require(
            counts["new_versions"] == 5 * counts["deleted"] > 0, "the snapshot has other counts"
        )
    bench.report("a snapshot of 1 M rows", "s", seconds, 2)
